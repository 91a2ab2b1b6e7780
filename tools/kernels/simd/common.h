// What all SIMD kernels share.
//
// They are templates over `Isa`, which supplies vector types, primitives and the multiplies. Each
// `Isa` is in an unnamed namespace, so the linker never mixes the code of two instruction sets. For
// the same reason, nothing in this folder calls an inline function of the standard library.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_COMMON_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_COMMON_H_

#include <string.h>

#include "tools/kernels/kernels.h"

#ifdef GRAPHPRESS_QUICK_TO_COMPILE  // For builds that only check results.
#define GRAPHPRESS_UNROLL
#define GRAPHPRESS_INLINE inline
#define GRAPHPRESS_INLINE_LAMBDA
#else
#define GRAPHPRESS_UNROLL _Pragma("GCC unroll 36")
#define GRAPHPRESS_INLINE inline __attribute__((always_inline))
#define GRAPHPRESS_INLINE_LAMBDA __attribute__((always_inline))
#endif
#define GRAPHPRESS_NOINLINE __attribute__((noinline))

namespace graphpress {
namespace {

constexpr int Least(int a, int b) { return a < b ? a : b; }

// The least common multiple of a count and a power of two.
constexpr ptrdiff_t CommonMultiple(int count, int power_of_two) {
  return ptrdiff_t{count} * (power_of_two / Least(count & -count, power_of_two));
}

// Copies up to kMax bytes, a power of two, without a call.
template <int kMax>
GRAPHPRESS_INLINE void CopyUpTo(void* to, const void* from, int bytes) {
  if (bytes == kMax) {
    memcpy(to, from, kMax);
    return;
  }
  int done = 0;
  GRAPHPRESS_UNROLL
  for (int chunk = kMax / 2; chunk > 0; chunk /= 2) {
    if (!(bytes & chunk)) continue;
    memcpy(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, chunk);
    done += chunk;
  }
}

template <typename Vector>
GRAPHPRESS_INLINE bool AnyBit(Vector vector) {
  uint64_t words[sizeof vector / 8], any = 0;
  memcpy(words, &vector, sizeof vector);
  for (const uint64_t word : words) any |= word;
  return any;
}

// Makes the compiler read through a pointer or an index again, rather than hold values and spill
// them.
template <typename T>
GRAPHPRESS_INLINE T Reread(T pointer) {
  asm volatile("" : "+r"(pointer));
  return pointer;
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_COMMON_H_

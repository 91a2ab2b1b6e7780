// The x86 intrinsics: real ones, or with GRAPHPRESS_EMULATE those of SIMDe, which any CPU can test.

#ifndef GRAPHPRESS_TOOLS_KERNELS_INTRINSICS_H_
#define GRAPHPRESS_TOOLS_KERNELS_INTRINSICS_H_

// GRAPHPRESS_ASM(emulated, assembly...) runs the assembly, or under emulation the statement.
// GRAPHPRESS_KERNELS(Name, Isa, name) defines kNameKernels, or kEmulatedNameKernels.

#ifdef GRAPHPRESS_EMULATE

// Clang and SIMDe each define this type.
#ifdef __x86_64__
#include <emmintrin.h>
#endif
#define __m128bh simde_alias_m128bh

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>

// SIMDe 0.8.2 lacks these.
#define _mm512_cvtepu8_epi16(codes) \
  _mm512_and_si512(_mm512_cvtepi8_epi16(codes), _mm512_set1_epi16(255))
#define _mm512_cvtepu8_epi32(codes) _mm512_cvtepu16_epi32(_mm256_cvtepu8_epi16(codes))

#define GRAPHPRESS_ASM(emulated, ...) emulated
#define GRAPHPRESS_KERNELS(Name, Isa, name) \
  extern const Kernels kEmulated##Name##Kernels = KernelTable<Isa>("emulated " name)

#else

#include <immintrin.h>

#define GRAPHPRESS_ASM(emulated, ...) asm volatile(__VA_ARGS__)
#define GRAPHPRESS_KERNELS(Name, Isa, name) const Kernels k##Name##Kernels = KernelTable<Isa>(name)

#endif

#endif  // GRAPHPRESS_TOOLS_KERNELS_INTRINSICS_H_

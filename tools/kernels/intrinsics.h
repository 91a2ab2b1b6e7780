// The x86 intrinsics: real ones, or with GRAPHPRESS_EMULATE those of SIMDe, which any CPU can test.

#ifndef GRAPHPRESS_TOOLS_KERNELS_INTRINSICS_H_
#define GRAPHPRESS_TOOLS_KERNELS_INTRINSICS_H_

// GRAPHPRESS_ASM(emulated, assembly...) runs the assembly, or under emulation the statement.
// GRAPHPRESS_KERNELS(Name, make_table, name) defines kNameKernels, or kEmulatedNameKernels.
// GRAPHPRESS_BUILD names a namespace that keeps the two builds' functions apart in one program.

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
#undef _mm512_mask_storeu_epi8
#undef _mm256_mask_storeu_epi8
#undef _mm_mask_storeu_epi8
#define _mm512_mask_storeu_epi8 StoreMaskedBytes
#define _mm256_mask_storeu_epi8 StoreMaskedBytes
#define _mm_mask_storeu_epi8 StoreMaskedBytes
#undef _mm512_mask_loadu_epi8
#define _mm512_mask_loadu_epi8 LoadMaskedBytes

// Like the instructions, these never touch a byte that the mask leaves out.
template <typename Vector>
Vector LoadMaskedBytes(Vector bytes, uint64_t mask, const void* from) {
  for (size_t i = 0; i < sizeof(bytes); ++i) {
    if (mask >> i & 1) reinterpret_cast<char*>(&bytes)[i] = static_cast<const char*>(from)[i];
  }
  return bytes;
}

template <typename Vector>
void StoreMaskedBytes(void* to, uint64_t mask, Vector bytes) {
  for (size_t i = 0; i < sizeof(bytes); ++i) {
    if (mask >> i & 1) static_cast<char*>(to)[i] = reinterpret_cast<const char*>(&bytes)[i];
  }
}

#define GRAPHPRESS_BUILD emulated
#define GRAPHPRESS_ASM(emulated, ...) emulated
#define GRAPHPRESS_KERNELS(Name, make_table, name) \
  extern const Kernels kEmulated##Name##Kernels = make_table("emulated " name)

#else

#include <immintrin.h>

#define GRAPHPRESS_BUILD native
#define GRAPHPRESS_ASM(emulated, ...) asm volatile(__VA_ARGS__)
#define GRAPHPRESS_KERNELS(Name, make_table, name) const Kernels k##Name##Kernels = make_table(name)

#endif

#endif  // GRAPHPRESS_TOOLS_KERNELS_INTRINSICS_H_

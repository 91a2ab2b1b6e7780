// AVX-512 through SIMDe, so that any CPU can test these kernels.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_EMULATION_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_EMULATION_H_

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>

// SIMDe 0.8.2 lacks this one.
#define _mm512_cvtepu8_epi32(codes) _mm512_cvtepu16_epi32(_mm256_cvtepu8_epi16(codes))

#define EmulatedDot _mm512_dpbusd_epi32

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_EMULATION_H_

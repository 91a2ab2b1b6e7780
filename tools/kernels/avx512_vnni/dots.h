// The 512-bit dot products, for AVX-512 VNNI and AMX.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_DOTS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_DOTS_H_

#include "tools/kernels/avx512/vectors.h"
#include "tools/kernels/simd/groups.h"
#include "tools/kernels/simd/tiles.h"

namespace graphpress {
namespace {

struct Dots512 : Vectors512 {
  static constexpr int kTapsPerLane = 4;

  // Around the intrinsics, GCC copies the sums to another register and back.
  static GRAPHPRESS_INLINE void DotBytes(Int& sums, Int codes, Int weights) {
    GRAPHPRESS_ASM(sums = _mm512_dpbusd_epi32(sums, codes, weights),
                   "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "vm"(weights));
  }
  static GRAPHPRESS_INLINE void DotWords(Int& sums, Int words, Int weights) {
    GRAPHPRESS_ASM(sums = _mm512_dpwssd_epi32(sums, words, weights),
                   "vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(words), "vm"(weights));
  }
  using ByteProduct = DotProduct<Int, DotBytes, 4>;
  using WordProduct = DotProduct<Int, DotWords, 4>;
  using GroupProduct = UnsignedWeightDots<Dots512>;

  static uint64_t NonzeroLanes(Int values) { return _mm512_test_epi32_mask(values, values); }

  // Stores the bytes that `mask` selects, of one part of a vector that is cut into kBytes each.
  template <int kBytes>
  static GRAPHPRESS_INLINE void StorePart(void* to, Int codes, int part, uint64_t mask) {
    if constexpr (kBytes == 64) {
      _mm512_mask_storeu_epi8(to, mask, codes);
    } else if constexpr (kBytes == 32) {
      _mm256_mask_storeu_epi8(
          to, mask, part ? _mm512_extracti64x4_epi64(codes, 1) : _mm512_castsi512_si256(codes));
    } else {
      _mm_mask_storeu_epi8(to, mask,
                           part == 3   ? _mm512_extracti32x4_epi32(codes, 3)
                           : part == 2 ? _mm512_extracti32x4_epi32(codes, 2)
                           : part == 1 ? _mm512_extracti32x4_epi32(codes, 1)
                                       : _mm512_castsi512_si128(codes));
    }
  }

  static GRAPHPRESS_INLINE Int LoadTaps(const uint8_t* input, const ptrdiff_t* offsets, int count) {
    if (count == 1) return LoadWidened(input + offsets[0]);
    const auto load_two = [&](int first) {
      const auto load = [&](int tap) {
        return _mm_loadu_si128(reinterpret_cast<const __m128i*>(input + offsets[tap]));
      };
      const __m256i one = _mm256_castsi128_si256(load(first));
      return _mm512_castsi256_si512(
          first + 1 < count ? _mm256_inserti128_si256(one, load(first + 1), 1) : one);
    };
    // Each 128-bit quarter loads its four channels of every tap, and then transposes them.
    const Int quarters = _mm512_set_epi32(23, 19, 7, 3, 22, 18, 6, 2, 21, 17, 5, 1, 20, 16, 4, 0);
    const Int turn = _mm512_set4_epi32(0x0f0b0703, 0x0e0a0602, 0x0d090501, 0x0c080400);
    return _mm512_shuffle_epi8(
        _mm512_permutex2var_epi32(load_two(0), quarters, load_two(count > 2 ? 2 : 0)), turn);
  }
  static GRAPHPRESS_INLINE void AddTaps(Int& sums, Int taps, Int weights) {
    DotBytes(sums, taps, weights);
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_DOTS_H_

// The 512-bit primitives and dot products, for AVX-512 VNNI and AMX.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_VECTORS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_VECTORS_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/simd/tiles.h"

namespace graphpress {
namespace {

struct Vectors512 {
  using Int = __m512i;
  using Float = __m512;
  using Words = uint16_t __attribute__((vector_size(64), may_alias));
  using Dwords = uint32_t __attribute__((vector_size(64)));
  static constexpr int kAccumulators = 24, kGemmVectors = 4, kTapsPerLane = 4;

  static Int Load(const void* from) { return _mm512_loadu_si512(from); }
  static void StoreUnaligned(void* to, Int value) { _mm512_storeu_si512(to, value); }
  static Int LoadWidened(const uint8_t* codes) {
    return _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(codes)));
  }
  static Float LoadFloats(const float* from) { return _mm512_loadu_ps(from); }
  static Float Splat(float value) { return _mm512_set1_ps(value); }
  static Int SplatInt(int32_t value) { return _mm512_set1_epi32(value); }
  static Int SplatCode(uint8_t code) { return _mm512_set1_epi8(code); }
  static Int AddInts(Int a, Int b) { return _mm512_add_epi32(a, b); }
  static Int MinCodes(Int a, Int b) { return _mm512_min_epu8(a, b); }
  static Int MaxCodes(Int a, Int b) { return _mm512_max_epu8(a, b); }
  static Float Min(Float a, Float b) { return _mm512_min_ps(a, b); }
  static Float Max(Float a, Float b) { return _mm512_max_ps(a, b); }
  static Float ToFloat(Int values) { return _mm512_cvtepi32_ps(values); }
  static Int Round(Float values) { return _mm512_cvtps_epi32(values); }

  static Int PackCodes(const Int* v) {
    const Int packed =
        _mm512_packus_epi16(_mm512_packs_epi32(v[0], v[1]), _mm512_packs_epi32(v[2], v[3]));
    const Int order = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
    return _mm512_permutexvar_epi32(order, packed);
  }

  static Int ShiftRight(Int values, int bits) {
    using Signed = int32_t __attribute__((vector_size(64)));
    return Int(Signed(values) >> bits);
  }
  static Words LoadWords(const uint8_t* codes) {
    return Words(_mm512_cvtepu8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(codes))));
  }
  static Int WidenHalf(Words words, bool upper) {
    return _mm512_cvtepu16_epi32(upper ? _mm512_extracti64x4_epi64(Int(words), 1)
                                       : _mm512_castsi512_si256(Int(words)));
  }
  static GRAPHPRESS_INLINE Int BroadcastStep(const uint8_t* codes) {
    int32_t step;
    memcpy(&step, codes, sizeof step);
    return SplatInt(step);
  }

  static GRAPHPRESS_INLINE void Pin(Int& value) { GRAPHPRESS_ASM(, "" : "+v"(value)); }
  static GRAPHPRESS_INLINE void Store(Int* to, Int value) {
    GRAPHPRESS_ASM(*to = value, "vmovdqa64 %1, %0" : "=m"(*to) : "v"(value));
  }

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
    // Each quarter gets its four channels of every tap, and then turns them on their side.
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

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_VECTORS_H_

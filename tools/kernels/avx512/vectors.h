// The 512-bit primitives, for AVX-512 with or without VNNI, and AMX.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VECTORS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VECTORS_H_

#include "tools/kernels/avx512/activate.h"
#include "tools/kernels/avx512/float_depthwise.h"
#include "tools/kernels/avx512/row_quantizer.h"
#include "tools/kernels/intrinsics.h"
#include "tools/kernels/simd/attention_operands.h"

namespace graphpress {
namespace {

struct Vectors512 {
  using Int = __m512i;
  using Float = __m512;
  using Words = uint16_t __attribute__((vector_size(64), may_alias));
  using Dwords = uint32_t __attribute__((vector_size(64)));
  template <typename Isa>
  using AttentionProduct = IntegerLanes<Isa>;
  static constexpr int kCodeOffset = 0, kVectorsAtOnce = 1;
  static constexpr bool kPacksSmallCodes = false;
  static constexpr int kAccumulators = 24, kGemmVectors = 4;
  static constexpr auto kSharedActivate = Avx512Activate;
  static constexpr auto kSharedWriteCurves = Avx512WriteCurves;
  static constexpr auto kSharedQuantizeRows = Avx512QuantizeRows;
  static constexpr auto kSharedFloatDepthwise = Avx512FloatDepthwise;

  static Int Load(const void* from) { return _mm512_loadu_si512(from); }
  static void StoreUnaligned(void* to, Int value) { _mm512_storeu_si512(to, value); }
  static void StoreFirstBytes(void* to, Int value, int count) {
    _mm512_mask_storeu_epi8(to, ~uint64_t{0} >> (64 - count), value);
  }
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

  // These four work within each 128 bits. Packing saturates, to int16 and then to [0, 255].
  static Int InterleaveBytes(Int a, Int b, bool upper) {
    return upper ? _mm512_unpackhi_epi8(a, b) : _mm512_unpacklo_epi8(a, b);
  }
  static Int PackInts(Int a, Int b) { return _mm512_packs_epi32(a, b); }
  static Int PackWords(Int a, Int b) { return _mm512_packus_epi16(a, b); }
  static Int PackFour(Int a, Int b, Int c, Int d) {
    return PackWords(PackInts(a, b), PackInts(c, d));
  }
  // Packs four vectors, in order.
  static Int PackCodes(const Int* v) {
    const Int order = _mm512_set_epi32(15, 11, 7, 3, 14, 10, 6, 2, 13, 9, 5, 1, 12, 8, 4, 0);
    return _mm512_permutexvar_epi32(order, PackFour(v[0], v[1], v[2], v[3]));
  }
  // Loads four vectors of channels so that packing their results puts those in order. It transposes
  // their quarters, so a second call undoes the first.
  static GRAPHPRESS_INLINE void LoadUnpacked(const void* from, Int* to) {
    const auto load = [&](int i) { return Load(static_cast<const char*>(from) + i * sizeof(Int)); };
    const Int a = load(0), b = load(1), c = load(2), d = load(3);
    const Int ab_low = _mm512_shuffle_i32x4(a, b, 0x44), ab_high = _mm512_shuffle_i32x4(a, b, 0xee);
    const Int cd_low = _mm512_shuffle_i32x4(c, d, 0x44), cd_high = _mm512_shuffle_i32x4(c, d, 0xee);
    to[0] = _mm512_shuffle_i32x4(ab_low, cd_low, 0x88);
    to[1] = _mm512_shuffle_i32x4(ab_low, cd_low, 0xdd);
    to[2] = _mm512_shuffle_i32x4(ab_high, cd_high, 0x88);
    to[3] = _mm512_shuffle_i32x4(ab_high, cd_high, 0xdd);
  }
  static bool IsZero(Int values) { return !_mm512_test_epi32_mask(values, values); }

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
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VECTORS_H_

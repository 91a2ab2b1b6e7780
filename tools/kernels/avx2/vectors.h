// The 256-bit primitives, for AVX2 and AVX-VNNI.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_VECTORS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_VECTORS_H_

#include "tools/kernels/avx2/activate.h"
#include "tools/kernels/intrinsics.h"
#include "tools/kernels/simd/attention_operands.h"

namespace graphpress {
namespace {

struct Vectors256 {
  using Int = __m256i;
  using Float = __m256;
  using Words = uint16_t __attribute__((vector_size(32), may_alias));
  using Dwords = uint32_t __attribute__((vector_size(32)));
  template <typename Isa>
  using AttentionProduct = IntegerLanes<Isa>;
  static constexpr int kCodeOffset = 0, kVectorsAtOnce = 1;
  static constexpr bool kPacksSmallCodes = false;
  static constexpr int kAccumulators = 12, kGemmVectors = 4;
  static constexpr int kBlockRows = 144, kBlockSteps = 128;
  static constexpr auto kSharedActivate = Avx2Activate;
  static constexpr auto kSharedWriteCurves = Avx2WriteCurves;

  static Int Load(const void* from) { return _mm256_loadu_si256(static_cast<const Int*>(from)); }
  static void StoreUnaligned(void* to, Int value) {
    _mm256_storeu_si256(static_cast<Int*>(to), value);
  }
  static Int LoadWidened(const uint8_t* codes) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(codes)));
  }
  static Float LoadFloats(const float* from) { return _mm256_loadu_ps(from); }
  static Float Splat(float value) { return _mm256_set1_ps(value); }
  static Int SplatInt(int32_t value) { return _mm256_set1_epi32(value); }
  static Int SplatCode(uint8_t code) { return _mm256_set1_epi8(code); }
  static Int AddInts(Int a, Int b) { return _mm256_add_epi32(a, b); }
  static Int MinCodes(Int a, Int b) { return _mm256_min_epu8(a, b); }
  static Int MaxCodes(Int a, Int b) { return _mm256_max_epu8(a, b); }
  // Both give `b` where `a` is NaN.
  static Float Min(Float a, Float b) { return _mm256_min_ps(a, b); }
  static Float Max(Float a, Float b) { return _mm256_max_ps(a, b); }
  static Float ToFloat(Int values) { return _mm256_cvtepi32_ps(values); }
  static Int Round(Float values) { return _mm256_cvtps_epi32(values); }

  // These four work within each 128 bits. Packing saturates, to int16 and then to [0, 255].
  static Int InterleaveBytes(Int a, Int b, bool upper) {
    return upper ? _mm256_unpackhi_epi8(a, b) : _mm256_unpacklo_epi8(a, b);
  }
  static Int PackInts(Int a, Int b) { return _mm256_packs_epi32(a, b); }
  static Int PackWords(Int a, Int b) { return _mm256_packus_epi16(a, b); }
  static Int PackFour(Int a, Int b, Int c, Int d) {
    return PackWords(PackInts(a, b), PackInts(c, d));
  }
  // Packs four vectors, in order.
  static Int PackCodes(const Int* v) {
    return _mm256_permutevar8x32_epi32(PackFour(v[0], v[1], v[2], v[3]),
                                       _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }
  // Loads four vectors of channels so that packing their results puts those in order.
  static GRAPHPRESS_INLINE void LoadUnpacked(const void* from, Int* to) {
    const __m128i* fours = static_cast<const __m128i*>(from);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4; ++i) to[i] = _mm256_loadu2_m128i(fours + 4 + i, fours + i);
  }
  static bool IsZero(Int values) { return _mm256_testz_si256(values, values); }

  static Int ShiftRight(Int values, int bits) { return _mm256_srai_epi32(values, bits); }
  static Words LoadWords(const uint8_t* codes) {
    return Words(_mm256_cvtepu8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(codes))));
  }
  static Int WidenHalf(Words words, bool upper) {
    return _mm256_cvtepu16_epi32(upper ? _mm256_extracti128_si256(Int(words), 1)
                                       : _mm256_castsi256_si128(Int(words)));
  }

  // Unlike the integer broadcasts, these need no arithmetic port on AMD.
  static GRAPHPRESS_INLINE Int BroadcastStep(const uint8_t* codes) {
    float step;
    memcpy(&step, codes, sizeof step);
    return _mm256_castps_si256(_mm256_set1_ps(step));
  }
  static GRAPHPRESS_INLINE Int BroadcastEight(const uint8_t* codes) {
    double eight;
    memcpy(&eight, codes, sizeof eight);
    return _mm256_castpd_si256(_mm256_set1_pd(eight));
  }

  // Both fix the order of instructions. The GEMM loops need every register, and a compiler that is
  // free to reorder them spills.
  static GRAPHPRESS_INLINE void Pin(Int& value) {
    Int copy = value;  // An array's element might otherwise be kept in memory.
    GRAPHPRESS_ASM(, "" : "+x"(copy));
    value = copy;
  }
  static GRAPHPRESS_INLINE void Store(Int* to, Int value) {
    GRAPHPRESS_ASM(*to = value, "vmovdqa %1, %0" : "=m"(*to) : "x"(value));
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_VECTORS_H_

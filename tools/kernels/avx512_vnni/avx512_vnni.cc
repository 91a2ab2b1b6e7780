// AVX-512 with VNNI, whose vpdpbusd sums four products straight into int32.

#ifdef GRAPHPRESS_EMULATE
#include "tools/kernels/avx512_vnni/emulation.h"
#else
#include <immintrin.h>
#endif

#include "tools/kernels/simd/kernels_inl.h"

namespace graphpress {
namespace {

struct Avx512Vnni {
  using Int = __m512i;
  using Float = __m512;
  static constexpr int kGemmRows = 6;
  static constexpr int kGemmVectors = 4;
  static constexpr bool kSumsInInt16 = false;
  static constexpr int kTapsPerLane = 4;

  static Int Load(const void* from) { return _mm512_loadu_si512(from); }
  static Int LoadWidened(const uint8_t* codes) {
    return _mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(codes)));
  }
  static Float LoadFloats(const float* from) { return _mm512_loadu_ps(from); }
  static Float Splat(float value) { return _mm512_set1_ps(value); }
  static Int SplatInt(int32_t value) { return _mm512_set1_epi32(value); }
  static Int SplatCode(uint8_t code) { return _mm512_set1_epi8(code); }
  static Int AddInts(Int a, Int b) { return _mm512_add_epi32(a, b); }
  static Int MaxCodes(Int a, Int b) { return _mm512_max_epu8(a, b); }
  static Float Add(Float a, Float b) { return _mm512_add_ps(a, b); }
  static Float Multiply(Float a, Float b) { return _mm512_mul_ps(a, b); }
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

  static void TransposeQuads(Int* v) {
    const Int low01 = _mm512_shuffle_i32x4(v[0], v[1], 0x44);
    const Int high01 = _mm512_shuffle_i32x4(v[0], v[1], 0xee);
    const Int low23 = _mm512_shuffle_i32x4(v[2], v[3], 0x44);
    const Int high23 = _mm512_shuffle_i32x4(v[2], v[3], 0xee);
    v[0] = _mm512_shuffle_i32x4(low01, low23, 0x88);
    v[1] = _mm512_shuffle_i32x4(low01, low23, 0xdd);
    v[2] = _mm512_shuffle_i32x4(high01, high23, 0x88);
    v[3] = _mm512_shuffle_i32x4(high01, high23, 0xdd);
  }

  static GRAPHPRESS_INLINE void Dot(Int& sums, Int codes, Int weights) {
#ifdef GRAPHPRESS_EMULATE
    sums = EmulatedDot(sums, codes, weights);
#else
    // GCC copies the sums to another register and back around the intrinsic.
    asm("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(codes), "vm"(weights));
#endif
  }

  static GRAPHPRESS_INLINE void SumTaps(const uint8_t* input, const int32_t* offsets,
                                        const Int* weights, Int* sums) {
    const Int a = Load(input + offsets[0]), b = Load(input + offsets[1]);
    const Int c = Load(input + offsets[2]), d = Load(input + offsets[3]);
    const Int low_ab = _mm512_unpacklo_epi8(a, b), high_ab = _mm512_unpackhi_epi8(a, b);
    const Int low_cd = _mm512_unpacklo_epi8(c, d), high_cd = _mm512_unpackhi_epi8(c, d);
    Dot(sums[0], _mm512_unpacklo_epi16(low_ab, low_cd), weights[0]);
    Dot(sums[1], _mm512_unpackhi_epi16(low_ab, low_cd), weights[1]);
    Dot(sums[2], _mm512_unpacklo_epi16(high_ab, high_cd), weights[2]);
    Dot(sums[3], _mm512_unpackhi_epi16(high_ab, high_cd), weights[3]);
  }

  template <int kRows, int kVectors>
  static GRAPHPRESS_INLINE void SumTile(const GemmTask& task, const uint8_t* const* rows,
                                        Int* sums) {
    const Int* packed = reinterpret_cast<const Int*>(task.panel.weights);
    for (int step = 0; step < task.panel.steps; ++step, packed += kVectors) {
      const ptrdiff_t offset = task.step_offsets[step];  // These steps are never reordered.
      Int weights[kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) weights[i] = packed[i];
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row) {
        int32_t codes;
        memcpy(&codes, rows[row] + offset, sizeof codes);
        const Int input = SplatInt(codes);
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) Dot(sums[row * kVectors + i], input, weights[i]);
      }
    }
  }
};

}  // namespace

#ifdef GRAPHPRESS_EMULATE
extern const Kernels kEmulatedAvx512VnniKernels =
    SimdKernels<Avx512Vnni>::Table("emulated avx512_vnni");
#else
const Kernels kAvx512VnniKernels = SimdKernels<Avx512Vnni>::Table("avx512_vnni");
#endif

}  // namespace graphpress

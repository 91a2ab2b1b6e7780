// AVX2. Its fastest multiply, vpmaddubsw, saturates; int16_runs.h explains how we stay exact.

#include <immintrin.h>

#include "tools/kernels/simd/kernels_inl.h"

namespace graphpress {
namespace {

struct Avx2 {
  using Int = __m256i;
  using Float = __m256;
  static constexpr int kGemmRows = 6;
  static constexpr int kGemmVectors = 2;
  static constexpr bool kSumsInInt16 = true;
  static constexpr int kTapsPerLane = 2;

  static Int Load(const void* from) { return _mm256_loadu_si256(static_cast<const Int*>(from)); }
  static Int LoadWidened(const uint8_t* codes) {
    return _mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(codes)));
  }
  static Float LoadFloats(const float* from) { return _mm256_loadu_ps(from); }
  static Float Splat(float value) { return _mm256_set1_ps(value); }
  static Int SplatInt(int32_t value) { return _mm256_set1_epi32(value); }
  static Int SplatCode(uint8_t code) { return _mm256_set1_epi8(code); }
  static Int AddInts(Int a, Int b) { return _mm256_add_epi32(a, b); }
  static Int MaxCodes(Int a, Int b) { return _mm256_max_epu8(a, b); }
  static Float Add(Float a, Float b) { return _mm256_add_ps(a, b); }
  static Float Multiply(Float a, Float b) { return _mm256_mul_ps(a, b); }
  // Both give `b` where `a` is NaN.
  static Float Min(Float a, Float b) { return _mm256_min_ps(a, b); }
  static Float Max(Float a, Float b) { return _mm256_max_ps(a, b); }
  static Float ToFloat(Int values) { return _mm256_cvtepi32_ps(values); }
  static Int Round(Float values) { return _mm256_cvtps_epi32(values); }

  // Saturates four vectors to [0, 255], in order.
  static Int PackCodes(const Int* v) {
    const Int packed =
        _mm256_packus_epi16(_mm256_packs_epi32(v[0], v[1]), _mm256_packs_epi32(v[2], v[3]));
    return _mm256_permutevar8x32_epi32(packed, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
  }

  // Puts the sums of SumTaps in the order of their outputs.
  static void TransposeQuads(Int* v) {
    const Int a = v[0], b = v[1], c = v[2], d = v[3];
    v[0] = _mm256_permute2x128_si256(a, b, 0x20);
    v[1] = _mm256_permute2x128_si256(c, d, 0x20);
    v[2] = _mm256_permute2x128_si256(a, b, 0x31);
    v[3] = _mm256_permute2x128_si256(c, d, 0x31);
  }

  // Fixes the order of the instructions. The GEMM loop needs all sixteen registers, and a compiler
  // that is free to reorder it spills.
  static GRAPHPRESS_INLINE void Pin(Int& value) { asm volatile("" : "+x"(value)); }

  static GRAPHPRESS_INLINE void SumTaps(const uint8_t* input, const int32_t* offsets,
                                        const Int* weights, Int* sums) {
    const Int a = Load(input + offsets[0]), b = Load(input + offsets[1]), zero = {};
    const Int pairs[2] = {_mm256_unpacklo_epi8(a, b), _mm256_unpackhi_epi8(a, b)};
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Int wide = i % 2 ? _mm256_unpackhi_epi8(pairs[i / 2], zero)
                             : _mm256_unpacklo_epi8(pairs[i / 2], zero);
      sums[i] = AddInts(sums[i], _mm256_madd_epi16(wide, weights[i]));
      Pin(sums[i]);
    }
  }

  template <int kRows, int kVectors, bool kStartsRun>
  static GRAPHPRESS_INLINE void SumStep(const uint8_t* const* rows, ptrdiff_t offset,
                                        const Int* packed, Int* run_sums) {
    Int weights[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) Pin(weights[i] = packed[i]);
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      // Unlike the integer broadcast, this one needs no arithmetic port on AMD.
      const Int input = _mm256_castps_si256(
          _mm256_broadcast_ss(reinterpret_cast<const float*>(rows[row] + offset)));
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        Int& sum = run_sums[row * kVectors + i];
        if (kStartsRun) {
          Pin(sum = _mm256_maddubs_epi16(input, weights[i]));
        } else {  // With the intrinsic, GCC moves the sum to another register and back.
          asm volatile("vpaddw %1, %0, %0"
                       : "+x"(sum)
                       : "x"(_mm256_maddubs_epi16(input, weights[i])));
        }
      }
    }
  }

  // The int16 sums of a run fill the registers, so the int32 sums stay in memory.
  // `earlier` is what they start from.
  template <int kRows, int kVectors>
  static GRAPHPRESS_INLINE void SumTile(const GemmTask& task, const uint8_t* const* row_table,
                                        const Int* earlier, Int* sums) {
    const uint8_t* rows[kRows];
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row] = row_table[row];
    const int32_t* offsets = task.step_offsets;
    const Int* weights = reinterpret_cast<const Int*>(task.panel.weights);
    const uint8_t* run_length = task.panel.run_lengths;
    const int32_t* id = task.panel.step_ids;
    const int32_t* end = id + task.panel.steps;
    do {
      const int32_t* run_end = id + *run_length++;
      Int run_sums[kRows * kVectors];
      SumStep<kRows, kVectors, true>(rows, offsets[*id], weights, run_sums);
      while (weights += kVectors, ++id != run_end) {
        SumStep<kRows, kVectors, false>(rows, offsets[*id], weights, run_sums);
      }
      static const volatile Int kOnes = {0x0001000100010001, 0x0001000100010001, 0x0001000100010001,
                                         0x0001000100010001};
      const Int ones = kOnes;  // Volatile: there is no register to keep it in.
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i] = AddInts(earlier[i], _mm256_madd_epi16(run_sums[i], ones));
        asm volatile("" : "+m"(sums[i]));
      }
      earlier = sums;
    } while (id != end);
  }
};

}  // namespace

const Kernels kAvx2Kernels = SimdKernels<Avx2>::Table("avx2");

}  // namespace graphpress

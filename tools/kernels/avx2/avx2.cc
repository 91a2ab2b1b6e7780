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

  // Unlike the integer broadcast, this one needs no arithmetic port on AMD.
  static GRAPHPRESS_INLINE Int BroadcastStep(const uint8_t* codes) {
    return _mm256_castps_si256(_mm256_broadcast_ss(reinterpret_cast<const float*>(codes)));
  }

  // Adds a step that is a run by itself straight to int32 sums. With the intrinsics, GCC moves each
  // sum to another register and back, or spills it.
  template <int kRows, int kVectors>
  static GRAPHPRESS_INLINE void SumLoneStep(const uint8_t* const* rows, ptrdiff_t offset,
                                            const Int* packed, Int ones, Int* sums) {
    Int first = packed[0];
    Pin(first);
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Int input = BroadcastStep(rows[row] + offset), products;
      asm volatile("vpmaddubsw %3, %2, %1; vpmaddwd %4, %1, %1; vpaddd %1, %0, %0"
                   : "+x"(sums[row * kVectors]), "=&x"(products)
                   : "x"(input), "x"(first), "x"(ones));
      if (kVectors == 1) continue;
      // There is no register left for the second vector of weights, or for its products.
      asm volatile("vpmaddubsw %2, %1, %1; vpmaddwd %3, %1, %1; vpaddd %1, %0, %0"
                   : "+x"(sums[row * kVectors + kVectors - 1]), "+&x"(input)
                   : "m"(packed[kVectors - 1]), "x"(ones));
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
      const Int input = BroadcastStep(rows[row] + offset);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const Int products = _mm256_maddubs_epi16(input, weights[i]);
        Int& sum = run_sums[row * kVectors + i];
        if (kStartsRun) {
          Pin(sum = products);
        } else {  // As above, the intrinsic would cost a move.
          asm volatile("vpaddw %1, %0, %0" : "+x"(sum) : "x"(products));
        }
      }
    }
  }

  template <int kRows, int kVectors>
  static GRAPHPRESS_INLINE void SumTile(const GemmTask& task, const uint8_t* const* row_table,
                                        Int* sums) {
    static const volatile Int kOnes = {0x0001000100010001, 0x0001000100010001, 0x0001000100010001,
                                       0x0001000100010001};  // Volatile, to free its register.
    constexpr int kCount = kRows * kVectors;
    const uint8_t* rows[kRows];
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) rows[row] = row_table[row];
    const Panel& panel = task.panel;
    const Int* weights = reinterpret_cast<const Int*>(panel.weights);
    const int32_t* id = panel.step_ids;

    const Int ones = kOnes;
    for (const int32_t* end = id + panel.lone_steps; id != end; ++id, weights += kVectors) {
      SumLoneStep<kRows, kVectors>(rows, task.step_offsets[*id], weights, ones, sums);
    }
    if (panel.lone_steps == panel.steps) return;

    // The int16 sums of a longer run fill the registers, so the int32 sums move to memory.
    Int stored[kCount];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kCount; ++i)
      asm volatile("vmovdqa %1, %0" : "=m"(stored[i]) : "x"(sums[i]));
    const uint8_t* run_length = panel.run_lengths;
    do {
      const int32_t* run_end = id + *run_length++;
      Int run_sums[kCount];
      SumStep<kRows, kVectors, true>(rows, task.step_offsets[*id], weights, run_sums);
      weights += kVectors, ++id;
      do {
        SumStep<kRows, kVectors, false>(rows, task.step_offsets[*id], weights, run_sums);
      } while (weights += kVectors, ++id != run_end);
      const Int widener = kOnes;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kCount; ++i) {
        asm volatile("vpmaddwd %3, %2, %1; vpaddd %0, %1, %1; vmovdqa %1, %0"
                     : "+m"(stored[i]), "=x"(sums[i])
                     : "x"(run_sums[i]), "x"(widener));
      }
    } while (id != panel.step_ids + panel.steps);
  }
};

}  // namespace

const Kernels kAvx2Kernels = SimdKernels<Avx2>::Table("avx2");

}  // namespace graphpress

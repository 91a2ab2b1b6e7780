// Finds the runs of steps whose sums cannot pass int16.
//
// By the Cauchy-Schwarz inequality, a lane's sum over a run is at most the norm of its inputs times
// the norm of its weights. The packer knows the weights' norms, and MeasureNorms finds the inputs'.
// With a zero point, it measures the inputs' distances from that.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_RUN_NORMS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_RUN_NORMS_H_

#include "tools/kernels/avx2/vectors.h"
#include "tools/kernels/simd/tiles.h"

namespace graphpress {
namespace {

template <bool kHasZeroPoint>
class NormMeter {
 public:
  static void MeasureDozen(const Rows& input, int steps, uint8_t zero_point, SquaredNorms* norms) {
    for (int step = 0; step < steps; step += kLongestRun) {
      const Rows rows = {input.data + step * kStepBytes, input.stride, input.count};
      uint16_t* to = norms[step / kStepsPerNorms].of_run;
      const int run = step % kStepsPerNorms / kLongestRun;
      steps - step > kLongestRun / 2 ? MeasureLongest<2>(rows, zero_point, to, run)
                                     : MeasureLongest<1>(rows, zero_point, to, run);
    }
  }

 protected:
  using Int = __m256i;

  static GRAPHPRESS_INLINE Int AddNeighbours(Int a, Int b) {
    const __m256 x = _mm256_castsi256_ps(a), y = _mm256_castsi256_ps(b);
    return _mm256_adds_epu16(_mm256_castps_si256(_mm256_shuffle_ps(x, y, 0x88)),
                             _mm256_castps_si256(_mm256_shuffle_ps(x, y, 0xdd)));
  }

  // Each x is multiplied by x / 4, rounded up.
  static GRAPHPRESS_INLINE Int Squares(Int x, Int zero_point) {
    if (kHasZeroPoint) x = _mm256_subs_epu8(x, zero_point) | _mm256_subs_epu8(zero_point, x);
    return _mm256_maddubs_epi16(x, _mm256_avg_epu8(_mm256_avg_epu8(x, Int{}), Int{}));
  }

 private:
  static GRAPHPRESS_INLINE Int Larger(Int a, Int b) { return _mm256_max_epu16(a, b); }
  static GRAPHPRESS_INLINE uint16_t Largest(__m128i words) {
    return ~_mm_cvtsi128_si32(_mm_minpos_epu16(~words));
  }
  static GRAPHPRESS_INLINE __m128i Low(Int words) { return _mm256_castsi256_si128(words); }
  static GRAPHPRESS_INLINE __m128i High(Int words) { return _mm256_extracti128_si256(words, 1); }

  // Measures one run of the longest kind, and all runs within it, from kVectors of each row. What
  // lies past a row's end falls only in runs that are incomplete, which are never safe.
  template <int kVectors>
  static GRAPHPRESS_INLINE void MeasureLongest(const Rows& input, uint8_t zero_point, uint16_t* to,
                                               int run) {
    const Int center = Vectors256::SplatCode(zero_point);
    Int twos[2] = {}, fours[2] = {};
    Int eights = {};  // Each half is one vector's.
    __m128i sixteens = {};
    for (int first = 0; first < input.count; first += 4) {
      Int of_rows[2] = {};  // In each half, a run of four steps of each row.
      GRAPHPRESS_UNROLL
      for (int vector = 0; vector < kVectors; ++vector) {
        Int squares[4];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < 4; ++i) {
          const uint8_t* row = input.data + Least(first + i, input.count - 1) * input.stride;
          squares[i] = Squares(Vectors256::Load(row + vector * sizeof(Int)), center);
        }
        const Int a = AddNeighbours(squares[0], squares[1]),
                  b = AddNeighbours(squares[2], squares[3]);
        if (!kHasZeroPoint) twos[vector] = Larger(twos[vector], Larger(a, b));
        fours[vector] = Larger(fours[vector], of_rows[vector] = AddNeighbours(a, b));
      }
      const Int own = _mm256_adds_epu16(_mm256_blend_epi32(of_rows[0], of_rows[1], 0xf0),
                                        _mm256_permute2x128_si256(of_rows[0], of_rows[1], 0x21));
      eights = Larger(eights, own);
      sixteens = _mm_max_epu16(sixteens, _mm_adds_epu16(Low(own), High(own)));
    }
    if (!kHasZeroPoint) {
      Int both =
          Larger(_mm256_unpacklo_epi64(twos[0], twos[1]), _mm256_unpackhi_epi64(twos[0], twos[1]));
      both = _mm256_srli_epi32(Larger(both, _mm256_slli_epi32(both, 16)), 16);
      const __m128i in_order = _mm_shuffle_epi32(_mm_packus_epi32(Low(both), High(both)), 0xd8);
      memcpy(to + kFirstRunOfKind[0] + 8 * run, &in_order, sizeof in_order);
    }
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i)
      to[kFirstRunOfKind[1] + 4 * run + i] =
          Largest(i % 2 ? High(fours[i / 2]) : Low(fours[i / 2]));
    to[kFirstRunOfKind[2] + 2 * run] = Largest(Low(eights));
    to[kFirstRunOfKind[2] + 2 * run + 1] = Largest(High(eights));
    to[kFirstRunOfKind[3] + run] = Largest(sixteens);
  }
};

void MeasureNorms(const Rows& input, int steps, uint8_t zero_point, SquaredNorms* norms) {
  for (int row = 0; row < input.count;
       row += kRowsPerNorm, norms += TileCount(steps, kStepsPerNorms)) {
    const Rows dozen = {input.data + row * input.stride, input.stride,
                        Least(input.count - row, kRowsPerNorm)};
    zero_point ? NormMeter<true>::MeasureDozen(dozen, steps, zero_point, norms)
               : NormMeter<false>::MeasureDozen(dozen, steps, zero_point, norms);
  }
}

// Masks that cover a block's steps once. Each run is as long as is safe.
struct RunChoice {
  uint64_t runs[kRunKinds];
  uint64_t widened;  // The remaining steps, two to a bit.
};

// A run is safe only if those within it are. A mask with two bits for each run therefore tells
// which runs of the next shorter kind are taken.
GRAPHPRESS_INLINE RunChoice ChooseRuns(const SquaredNorms& found, const SquaredNorms& safe,
                                       int steps, bool has_zero_point) {
  using Int = __m256i;
  const auto unsafe = [&](int first) GRAPHPRESS_INLINE_LAMBDA {
    const Int room = _mm256_subs_epu16(Vectors256::Load(safe.of_run + first),
                                       Vectors256::Load(found.of_run + first));
    return _mm256_cmpeq_epi16(room, Int{});
  };
  const auto twice = [](Int flags) GRAPHPRESS_INLINE_LAMBDA {
    return uint64_t{~uint32_t(_mm256_movemask_epi8(flags))};
  };
  const auto once = [&](Int a, Int b) GRAPHPRESS_INLINE_LAMBDA {
    return twice(_mm256_permute4x64_epi64(_mm256_packs_epi16(a, b), 0xd8));
  };
  const Int fours[2] = {unsafe(kFirstRunOfKind[1]), unsafe(kFirstRunOfKind[1] + 16)};
  const Int eights = unsafe(kFirstRunOfKind[2]), sixteens = unsafe(kFirstRunOfKind[3]);
  const uint64_t longer = once(eights, sixteens);
  const uint64_t in_fours = twice(fours[0]) | twice(fours[1]) << 32;
  // With a zero point, two steps would not repay their starting sums.
  const uint64_t twos =
      has_zero_point ? in_fours : once(unsafe(0), unsafe(16)) | once(unsafe(32), unsafe(48)) << 32;
  const uint64_t all = steps < 2 ? 0 : ~uint64_t{0} >> (64 - steps / 2);
  return {{twos & ~in_fours, once(fours[0], fours[1]) & ~twice(eights),
           longer & 0xffff & ~twice(sixteens), longer >> 16},
          all & ~twos};
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_RUN_NORMS_H_

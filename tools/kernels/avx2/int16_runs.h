// Sums runs of steps in int16, which is half again as fast as widening each, and stays exact.
//
// By the Cauchy-Schwarz inequality, a lane's sum over a run is at most the norm of its inputs times
// the norm of its weights. The packer knows the weights' norms, MeasureNorms finds the inputs',
// and each dozen rows take the longest run that cannot overflow. Large inputs only cost time.
//
// With a zero point, the norm is that of the inputs' distances from it. A run then starts from
// minus the zero point times its weights. The sum may wrap around on the way, but it ends within
// int16.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_INT16_RUNS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_INT16_RUNS_H_

#include "tools/kernels/avx2/vectors.h"
#include "tools/kernels/simd/tiles.h"

namespace graphpress {
namespace {

template <bool kHasZeroPoint>
SquaredNorms MeasureDozen(const Rows& input, int steps, __m256i zero_point) {
  using Int = __m256i;
  const Int zero = {};
  // Selects the steps of the last vector that belong to the row.
  const Int last_mask = _mm256_cmpgt_epi32(_mm256_set1_epi32((steps - 1) % 8 + 1),
                                           _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  const auto add_neighbours = [](Int a, Int b) __attribute__((always_inline)) {
    const __m256 x = _mm256_castsi256_ps(a), y = _mm256_castsi256_ps(b);
    return _mm256_adds_epu16(_mm256_castps_si256(_mm256_shuffle_ps(x, y, 0x88)),
                             _mm256_castps_si256(_mm256_shuffle_ps(x, y, 0xdd)));
  };
  Int largest[kRunKinds] = {};
  for (int first = 0; first < input.count; first += 4) {
    const uint8_t* rows[4];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4; ++i)
      rows[i] = input.data + Least(first + i, input.count - 1) * input.stride;
    Int previous = zero;
    const auto measure = [&](ptrdiff_t offset, const bool is_last) __attribute__((always_inline)) {
      Int squares[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        Int x = Vectors256::Load(rows[i] + offset);
        if (kHasZeroPoint) x = _mm256_subs_epu8(x, zero_point) | _mm256_subs_epu8(zero_point, x);
        if (is_last) x &= last_mask;
        // Each x is multiplied by x / 4, rounded up.
        squares[i] = _mm256_maddubs_epi16(x, _mm256_avg_epu8(_mm256_avg_epu8(x, zero), zero));
      }
      const Int twos[2] = {add_neighbours(squares[0], squares[1]),
                           add_neighbours(squares[2], squares[3])};
      const Int fours = add_neighbours(twos[0], twos[1]);
      const Int eights = _mm256_adds_epu16(fours, _mm256_permute2x128_si256(fours, fours, 1));
      largest[0] = _mm256_max_epu16(largest[0], _mm256_max_epu16(twos[0], twos[1]));
      largest[1] = _mm256_max_epu16(largest[1], fours);
      largest[2] = _mm256_max_epu16(largest[2], eights);
      largest[3] = _mm256_max_epu16(largest[3], _mm256_adds_epu16(eights, previous));
      previous = eights;
    };
    ptrdiff_t offset = 0;
    for (; offset + 32 < ptrdiff_t{steps} * kStepBytes; offset += 32) measure(offset, false);
    measure(offset, true);
  }
  SquaredNorms norms;
  GRAPHPRESS_UNROLL
  for (int kind = 0; kind < kRunKinds; ++kind) {
    const __m128i half = _mm_max_epu16(_mm256_castsi256_si128(largest[kind]),
                                       _mm256_extracti128_si256(largest[kind], 1));
    norms.of_run[kind] = ~_mm_cvtsi128_si32(_mm_minpos_epu16(~half));
  }
  return norms;
}

void MeasureNorms(const Rows& input, int steps, uint8_t zero_point, SquaredNorms* norms) {
  const __m256i center = Vectors256::SplatCode(zero_point);
  for (int row = 0; row < input.count; row += kRowsPerNorm) {
    const Rows dozen = {input.data + row * input.stride, input.stride,
                        Least(input.count - row, kRowsPerNorm)};
    *norms++ = zero_point ? MeasureDozen<true>(dozen, steps, center)
                          : MeasureDozen<false>(dozen, steps, center);
  }
}

template <typename Isa, int kVectors>
class Int16Runs {
 public:
  static GRAPHPRESS_INLINE void Sum(const Block<Isa>& block, const GemmTask& task, int first_row,
                                    Prefetcher& prefetcher) {
    // The starting sums of the runs of each length, computed on first use.
    Int starts[Isa::kBlockSteps * kVectors];
    bool has_starts[kRunKinds] = {};
    int longest = 0;  // The longest kind of run that the block's steps can use.
    while (longest + 1 < kRunKinds && 2 << longest < block.steps) ++longest;
    const auto kind_at = [&](int row) {
      return Least(LongestSafeRun(task, first_row + row), longest);
    };
    for (int row = 0, end; row < block.rows; row = end) {
      const int kind = kind_at(row);
      end = row + kRowsPerNorm;
      while (end < block.rows && kind_at(end) == kind) end += kRowsPerNorm;
      end = Least(end, block.rows);
      if (kind < 0) {
        Grid::template Sum<typename Isa::ByteProduct>(block, row, end, prefetcher);
      } else if (!task.zero_point) {
        SumRunsOfKind<false>(kind, block, row, end, nullptr, prefetcher);
      } else {
        Int* own_starts = starts + (Isa::kBlockSteps - (Isa::kBlockSteps >> kind)) * kVectors;
        if (!has_starts[kind]) FindStarts(block, 2 << kind, task.zero_point, own_starts);
        has_starts[kind] = true;
        SumRunsOfKind<true>(kind, block, row, end, own_starts, prefetcher);
      }
    }
  }

 private:
  using Int = typename Isa::Int;
  using Words = typename Isa::Words;
  using Grid = Tiles<Isa, kVectors>;
  static_assert(Isa::kBlockRows % kRowsPerNorm == 0 && Isa::kBlockSteps % (1 << kRunKinds) == 0);

  // Returns -1 if every step must be widened.
  static GRAPHPRESS_INLINE int LongestSafeRun(const GemmTask& task, int row) {
    if (!task.norms) return -1;
    const SquaredNorms& found = task.norms[unsigned(row) / kRowsPerNorm];
    const SquaredNorms& safe = task.panel.safe[task.zero_point != 0];
    int kind = -1;  // A run is safe only if the shorter ones are, so counting finds the longest.
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRunKinds; ++i) kind += found.of_run[i] < safe.of_run[i];
    return kind == 0 && task.zero_point ? -1 : kind;  // Too short to repay its starting sums.
  }

  static void FindStarts(const Block<Isa>& block, int run, uint8_t zero_point, Int* starts) {
    const Int input = Isa::SplatCode(zero_point), *weights = block.weights;
    for (int step = 0; step < block.steps; starts += kVectors) {
      Int sums[kVectors] = {};
      for (const int end = Least(step + run, block.steps); step < end; ++step) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          sums[i] = Int(Words(sums[i]) - Words(Isa::MultiplyBytes(input, *weights++)));
        }
      }
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) Isa::Store(starts + i, sums[i]);
    }
  }

  struct FirstProduct {
    static constexpr int kHeldWeights = Isa::RunProduct::kHeldWeights;

    template <int, typename WeightAt>
    static GRAPHPRESS_INLINE void AddRow(Int* sums, Int input, WeightAt weight_at) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i)
        Isa::Pin(sums[i] = Isa::MultiplyBytes(input, weight_at(i)));
    }
  };

  template <bool kHasStarts, int kKind = 0>
  static GRAPHPRESS_INLINE void SumRunsOfKind(int kind, const Block<Isa>& block, int row, int end,
                                              const Int* starts, Prefetcher& prefetcher) {
    if constexpr (kKind + 1 < kRunKinds) {
      if (kind > kKind)
        return SumRunsOfKind<kHasStarts, kKind + 1>(kind, block, row, end, starts, prefetcher);
    }
    SumRuns<kHasStarts, Grid::kTileRows, 2 << kKind>(block, row, end, 2 << kKind, starts,
                                                     prefetcher);
  }

  // The int16 sums fill the registers, so the int32 sums stay in memory. They start from zero: the
  // initial sums only undo the zero point, which the runs do here. kUnrolled is `run`, or 0 in
  // short tiles.
  template <bool kHasStarts, int kRows, int kUnrolled>
  static GRAPHPRESS_NOINLINE void SumRuns(const Block<Isa>& block, int row, int end, int run,
                                          const Int* starts, Prefetcher& prefetcher) {
    using RunProduct = typename Isa::RunProduct;
    constexpr int kCount = kRows * kVectors;
    const ptrdiff_t stride = block.stride;
    Prefetcher ahead = {prefetcher.next, prefetcher.pace};
    for (; row + kRows <= end; row += kRows) {
      const uint8_t* input = block.input + row * stride;
      const Int *weights = block.weights, *start = starts;
      Int sums[kCount], *stored = block.sums + row * kVectors;
      bool is_first = block.initial_sums;
      const auto end_run = [&]() __attribute__((always_inline)) {
        GRAPHPRESS_UNROLL
        for (int i = 0; kHasStarts && i < kCount; ++i)
          Isa::AddToWords(sums[i], start[i % kVectors]);
        if (kHasStarts) start += kVectors;
        const Int ones = Isa::LoadOnes();
        stored = Reread(stored);
        if (is_first) {
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kCount; ++i)
            Isa::Store(stored + i, Isa::MultiplyWords(sums[i], ones));
        } else {
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kCount; ++i) Isa::AddToStored(stored[i], sums[i], ones);
        }
        is_first = false;
      };
      int left = block.steps;
      for (; kUnrolled && left >= kUnrolled; left -= kUnrolled) {
        Grid::template AddStep<FirstProduct, kRows>(input, stride, weights, sums, 0);
        GRAPHPRESS_UNROLL
        for (int step = 1; step < kUnrolled; ++step) {
          if (step % 2) ahead.Fetch();
          Grid::template AddStep<RunProduct, kRows>(input, stride, weights, sums, step);
        }
        input += kUnrolled * kStepBytes, weights += kUnrolled * kVectors;
        end_run();
      }
      for (; left > 0; left -= run) {
        const uint8_t* last = input + Least(left, run) * kStepBytes;
        Grid::template AddStep<FirstProduct, kRows>(input, stride, weights, sums, 0);
        input += kStepBytes, weights += kVectors;
        Grid::template AddSteps<RunProduct, kRows>(input, last, stride, weights, sums, ahead);
        end_run();
      }
    }
    prefetcher.next = ahead.next;
    if constexpr (kRows > 1) {
      if (row < end)
        SumRuns<kHasStarts, (kRows + 1) / 2, 0>(block, row, end, run, starts, prefetcher);
    }
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_INT16_RUNS_H_

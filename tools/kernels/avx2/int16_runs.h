// Sums runs of steps in int16, which is half again as fast as widening each, and stays exact.
//
// At each place of the depth, each dozen rows take the longest run that cannot overflow, so large
// inputs only cost time. All runs of one length are summed together, which keeps the branches
// predictable.
//
// With a zero point, a run starts from minus the zero point times its weights. The sum may wrap
// around on the way, but it ends within int16.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_INT16_RUNS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_INT16_RUNS_H_

#include "tools/kernels/avx2/run_norms.h"
#include "tools/kernels/simd/tiles.h"

namespace graphpress {
namespace {

// The sums start from zero. The initial ones only undo the zero point, which is done here.
template <typename Isa, int kVectors>
class Int16Runs {
 public:
  // `norms` are the first dozen's, and each next dozen's lie `norm_stride` further.
  template <bool kHasZeroPoint>
  static GRAPHPRESS_NOINLINE void Sum(const Block<Isa>& block, const SquaredNorms* norms,
                                      ptrdiff_t norm_stride, const SquaredNorms& safe,
                                      uint8_t zero_point, Prefetcher& prefetcher) {
    Starts starts;
    if (kHasZeroPoint) starts.Find(block, zero_point);
    for (int row = 0; row < block.rows; row += kRowsPerNorm, norms += norm_stride) {
      const RunChoice choice = ChooseRuns(*norms, safe, block.steps, kHasZeroPoint);
      Pass pass = {block, row, Least(row + kRowsPerNorm, block.rows), block.initial_sums != nullptr,
                   prefetcher};
      SumEachKind<kHasZeroPoint>(pass, choice, starts);
      if (choice.widened || block.steps % 2) {
        Int corrections[kVectors];
        GRAPHPRESS_UNROLL
        for (Int& correction : corrections) Isa::Store(&correction, Int{});
        if (kHasZeroPoint) starts.Correct(choice.widened, block.steps, zero_point, corrections);
        SumWidened<Grid::kTileRows>(pass, row, choice.widened, corrections);
      }
    }
  }

 private:
  using Int = typename Isa::Int;
  using Words = typename Isa::Words;
  using Grid = Tiles<Isa, kVectors>;
  static_assert(Isa::kBlockRows % kRowsPerNorm == 0 && Isa::kBlockSteps == kStepsPerNorms);

  // A dozen rows of a block.
  struct Pass {
    const Block<Isa>& block;
    int first_row, end_row;
    bool is_first;  // Whether their sums are yet to be set.
    Prefetcher& prefetcher;
  };

  // What undoes a zero point. Runs of two steps have none.
  class Starts {
   public:
    GRAPHPRESS_INLINE void Find(const Block<Isa>& block, uint8_t zero_point) {
      const Int ones = Isa::SplatCode(1), *weights = block.weights;
      const auto add_step = [&](Words* sums) GRAPHPRESS_INLINE_LAMBDA {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) sums[i] += Words(Isa::MultiplyBytes(ones, *weights++));
      };
      const int fours = block.steps / 4;
      for (int run = 0; run < fours; ++run) {
        Words sums[kVectors] = {};
        GRAPHPRESS_UNROLL
        for (int step = 0; step < 4; ++step) add_step(sums);
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          weight_sums_[run][i] = Int(sums[i]);
          starts_[run][i] = Int(sums[i] * uint16_t(-zero_point));
        }
      }
      Words rest[kVectors] = {};
      for (int step = 0; step < block.steps % 4; ++step) add_step(rest);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) weight_sums_[fours][i] = Int(rest[i]);
      for (int kind = 2; kind < kRunKinds; ++kind) {
        const Int* halves = Of(kind - 1);
        for (int run = 0; run < block.steps >> (kind + 1); ++run, halves += 2 * kVectors) {
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kVectors; ++i)
            starts_[IndexOf(kind) + run][i] = Int(Words(halves[i]) + Words(halves[kVectors + i]));
        }
      }
    }

    GRAPHPRESS_INLINE const Int* Of(int kind) const { return starts_[IndexOf(kind)]; }

    // For the steps that no run covers: whole fours, and all that follow the last four.
    GRAPHPRESS_INLINE void Correct(uint64_t widened, int steps, uint8_t zero_point,
                                   Int* sums) const {
      const Int factor = Int(Words{} - zero_point);
      const uint64_t rest = steps % 4 ? uint64_t{1} << steps / 4 * 2 : 0;
      for (uint64_t fours = (widened & 0x5555555555555555) | rest; fours; fours &= fours - 1) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i)
          Isa::AddTaps(sums[i], weight_sums_[__builtin_ctzll(fours) / 2][i], factor);
      }
    }

   private:
    static constexpr int IndexOf(int kind) { return kFirstRunOfKind[kind] - kFirstRunOfKind[1]; }

    Int weight_sums_[kStepsPerNorms / 4 + 1][kVectors], starts_[kStepsPerNorms / 2][kVectors];
  };

  struct FirstProduct {
    static constexpr int kHeldWeights = Isa::RunProduct::kHeldWeights;

    template <int, typename WeightAt>
    static GRAPHPRESS_INLINE void AddRow(Int* sums, Int input, WeightAt weight_at) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i)
        Isa::Pin(sums[i] = Isa::MultiplyBytes(input, weight_at(i)));
    }
  };

  template <bool kHasStarts, int kKind = kHasStarts>
  static GRAPHPRESS_INLINE void SumEachKind(Pass& pass, const RunChoice& choice,
                                            const Starts& starts) {
    if (choice.runs[kKind]) {
      SumRuns<kHasStarts, Grid::kTileRows, 2 << kKind>(pass, pass.first_row, choice.runs[kKind],
                                                       2 << kKind,
                                                       kHasStarts ? starts.Of(kKind) : nullptr);
      pass.is_first = false;
    }
    if constexpr (kKind + 1 < kRunKinds) SumEachKind<kHasStarts, kKind + 1>(pass, choice, starts);
  }

  // The int16 sums fill the registers, so the int32 sums stay in memory. kUnrolled is `length`, or
  // 0 in short tiles.
  template <bool kHasStarts, int kRows, int kUnrolled>
  static GRAPHPRESS_NOINLINE void SumRuns(const Pass& pass, int row, uint64_t runs, int length,
                                          const Int* starts) {
    using RunProduct = typename Isa::RunProduct;
    constexpr int kCount = kRows * kVectors;
    const Block<Isa>& block = pass.block;
    const ptrdiff_t stride = block.stride;
    const int end = pass.end_row;
    Prefetcher ahead = {pass.prefetcher.next,
                        Least(pass.prefetcher.pace * (kUnrolled > 2 ? 2 : 1), 64)};
    for (; row + kRows <= end; row += kRows) {
      const uint8_t* first_input = block.input + row * stride;
      Int sums[kCount], *stored = block.sums + row * kVectors;
      bool is_first = pass.is_first;
      for (uint64_t left = runs; left; left &= left - 1, is_first = false) {
        const ptrdiff_t run = __builtin_ctzll(left), first = run * (kUnrolled ? kUnrolled : length);
        const uint8_t* input = first_input + first * kStepBytes;
        const Int* weights = block.weights + first * kVectors;
        if constexpr (kUnrolled > 0) {
          // With a pointer for each row, every address is a constant away.
          const uint8_t* rows[kRows];
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kRows; ++i) rows[i] = Reread(i ? rows[i - 1] + stride : input);
          const auto row_at = [&](int i) GRAPHPRESS_INLINE_LAMBDA { return rows[i]; };
          Grid::template AddStepOf<FirstProduct, kRows>(row_at, weights, sums, 0);
          GRAPHPRESS_UNROLL
          for (int step = 1; step < kUnrolled; ++step) {
            if (step % 4 == 1) ahead.Fetch();
            Grid::template AddStepOf<RunProduct, kRows>(row_at, weights, sums, step);
          }
        } else {
          Grid::template AddStep<FirstProduct, kRows>(input, stride, weights, sums, 0);
          const uint8_t* last = input + length * kStepBytes;
          input += kStepBytes, weights += kVectors;
          Grid::template AddSteps<RunProduct, kRows>(input, last, stride, weights, sums, ahead);
        }
        const Int* own_starts = kHasStarts ? Reread(starts + run * kVectors) : nullptr;
        GRAPHPRESS_UNROLL
        for (int i = 0; i < (kHasStarts ? kVectors : 0); ++i) {
          Int start = own_starts[i];
          Isa::Pin(start);
          GRAPHPRESS_UNROLL
          for (int sum = i; sum < kCount; sum += kVectors) Isa::AddToWords(sums[sum], start);
        }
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
      }
    }
    pass.prefetcher.next = ahead.next;
    if constexpr (kRows > 1) {
      if (row < end) SumRuns<kHasStarts, (kRows + 1) / 2, 0>(pass, row, runs, length, starts);
    }
  }

  // Takes the steps of `twos`, and the last one if their count is odd.
  template <int kRows>
  static GRAPHPRESS_NOINLINE void SumWidened(const Pass& pass, int row, uint64_t twos,
                                             const Int* corrections) {
    using Product = typename Isa::ByteProduct;
    constexpr int kCount = kRows * kVectors;
    const Block<Isa>& block = pass.block;
    const ptrdiff_t stride = block.stride;
    const int end = pass.end_row;
    Prefetcher ahead = pass.prefetcher;
    for (; row + kRows <= end; row += kRows) {
      Int sums[kCount], *stored = block.sums + row * kVectors;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kCount; ++i) sums[i] = corrections[i % kVectors];
      if (!pass.is_first) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kCount; ++i) sums[i] = Isa::AddInts(sums[i], stored[i]);
      }
      const auto add_steps = [&](ptrdiff_t first, const int count) GRAPHPRESS_INLINE_LAMBDA {
        const uint8_t* input = block.input + row * stride + first * kStepBytes;
        const Int* weights = block.weights + first * kVectors;
        GRAPHPRESS_UNROLL
        for (int step = 0; step < count; ++step)
          Grid::template AddStep<Product, kRows>(input, stride, weights, sums, step);
      };
      for (uint64_t left = twos; left; left &= left - 1)
        ahead.Fetch(), add_steps(2 * __builtin_ctzll(left), 2);
      if (block.steps % 2) add_steps(block.steps - 1, 1);
      stored = Reread(stored);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kCount; ++i) Isa::Store(stored + i, sums[i]);
    }
    pass.prefetcher.next = ahead.next;
    if constexpr (kRows > 1) {
      if (row < end) SumWidened<(kRows + 1) / 2>(pass, row, twos, corrections);
    }
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_INT16_RUNS_H_

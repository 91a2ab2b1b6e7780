// A product of a few steps, which rounds its sums in registers.
//
// The tiles are tiny, so that one tile's rounding fills the other pipes during the next tile's
// multiplies. Every step is widened, except in rows that small_rows.h has found to be small.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_SHALLOW_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_SHALLOW_H_

#include <type_traits>

#include "tools/kernels/avx2/rounding_stages.h"
#include "tools/kernels/simd/epilogue.h"

namespace graphpress {
namespace {

template <typename Isa, int kLines, int kLineSteps, int kVectors = Isa::kGemmVectors>
class ShallowProduct {
 public:
  static void Run(const ShallowTask& task) {
    if constexpr (kVectors > 1) {
      if (task.panel.channels <= (kVectors - 1) * kLanes)
        return ShallowProduct<Isa, kLines, kLineSteps, kVectors - 1>::Run(task);
    }
    if (!RoundsPlainly(task.epilogue) || task.panel.channels != kVectors * kLanes)
      return RunRest(task, 0);
    Constants constants;
    Arrange(task, constants);
    if constexpr (kTakesSortedRows) {
      if (const SortedRows* sorted = task.sorted) {
        const int large_count = task.windows.count - sorted->small_count;
        if (large_count) RoundTiles<false>(task, &constants, large_count, sorted->large);
        if (!sorted->small_count) return;
        StartInWords(sorted->zero_point, constants);
        return RoundTiles<true>(task, &constants, sorted->small_count, sorted->small);
      }
    }
    const int rounded = task.windows.count / kRows * kRows;
    if (rounded) RoundTiles<false>(task, &constants, rounded, nullptr);
    if (rounded < task.windows.count) RunRest(task, rounded);
  }

 private:
  using Int = typename Isa::Int;
  using Words = typename Isa::Words;
  static constexpr int kLanes = sizeof(Int) / 4, kSteps = kLines * kLineSteps, kBlockRows = 48;
  static constexpr int kRows = 4 / kVectors;  // They make one vector of codes.
  static constexpr bool kTakesSortedRows = kVectors == 4 && kLines == 1 && kSteps > 2;

  // A full panel's channels are in the order of LoadUnpacked.
  struct Constants {
    Int weights[kSteps][kVectors];
    Int initial_sums[kVectors], multipliers[kVectors], offsets[kVectors];
    Int low, high;
  };

  static GRAPHPRESS_INLINE void Arrange(const ShallowTask& task, Constants& to) {
    const auto copy = [](const void* from, Int* vectors) GRAPHPRESS_INLINE_LAMBDA {
      kVectors == 4 ? Isa::LoadUnpacked(from, vectors)
                    : void(memcpy(vectors, from, sizeof to.offsets));
    };
    const Epilogue& epilogue = task.epilogue;
    for (int step = 0; step < kSteps; ++step)
      copy(task.panel.weights + step * sizeof to.offsets, to.weights[step]);
    copy(epilogue.initial_sums, to.initial_sums);
    copy(epilogue.multipliers, to.multipliers), copy(epilogue.offsets, to.offsets);
    to.low = Isa::SplatCode(epilogue.low_code), to.high = Isa::SplatCode(epilogue.high_code);
  }

  // The initial sums only undo the zero point. A small row needs that for each int16 lane.
  static GRAPHPRESS_INLINE void StartInWords(uint8_t zero_point, Constants& constants) {
    for (int i = 0; i < kVectors; ++i) {
      Words sums = {};
      for (const Int* step : constants.weights)
        sums -= Words(Isa::MultiplyBytes(Isa::SplatCode(zero_point), step[i]));
      constants.initial_sums[i] = Int(sums);
    }
  }

  // Calls `between` after each step. A small row's sums stay int16.
  template <bool kIsSmall, typename Between>
  static GRAPHPRESS_INLINE void SumRow(const uint8_t* window, ptrdiff_t pitch,
                                       const void* initial_sums, const Int* weights, Int* sums,
                                       Between between) {
    using Product =
        std::conditional_t<kIsSmall, typename Isa::RunProduct, typename Isa::ByteProduct>;
    const Int first = Isa::BroadcastStep(window);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const Int products = Isa::MultiplyBytes(first, weights[i]);
      Isa::Pin(sums[i] = kIsSmall ? products : Isa::MultiplyWords(products, Int(Words{} + 1)));
    }
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const Int start = Isa::Load(static_cast<const Int*>(initial_sums) + i);
      Isa::Pin(sums[i] =
                   kIsSmall ? Int(Words(sums[i]) + Words(start)) : Isa::AddInts(sums[i], start));
    }
    between(0);
    GRAPHPRESS_UNROLL
    for (int step = 1; step < kSteps; ++step) {
      Product::template AddRow<kVectors>(
          sums,
          Isa::BroadcastStep(window + step / kLineSteps * pitch + step % kLineSteps * kStepBytes),
          [&](int i) GRAPHPRESS_INLINE_LAMBDA { return weights[step * kVectors + i]; });
      between(step);
    }
  }

  // With `indices`, it takes only those rows.
  template <bool kAreSmall>
  static GRAPHPRESS_NOINLINE void RoundTiles(const ShallowTask& task, const Constants* constants,
                                             int rows, const uint32_t* indices) {
    // Small rows are widened before they are rounded. Packing and storing come last.
    constexpr int kSums = kRows * kVectors, kStages = kAreSmall + kRoundingStages + 2;
    const bool clamps = ClampsCodes(task.epilogue), has_indices = kTakesSortedRows && indices;
    const ptrdiff_t stride = task.windows.stride, pitch = task.windows.input_pitch;
    const ptrdiff_t output_stride = task.output_stride;
    const uint8_t* const first_input = task.windows.input;
    uint8_t* const first_output = static_cast<uint8_t*>(task.epilogue.output.data);
    const uint8_t* input = first_input;
    uint8_t* output = first_output;
    Int last[4];  // The last tile's sums, on their way to becoming codes.
    const auto advance = [&](int stage) GRAPHPRESS_INLINE_LAMBDA {
      stage -= kAreSmall;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kSums; ++i) {
        if (stage < 0) {
          Isa::Pin(last[i] = Isa::MultiplyWords(last[i], Int(Words{} + 1)));
        } else if (stage < kRoundingStages) {
          last[i] = RoundingStage<Isa>(stage, last[i], constants->multipliers + i % kVectors,
                                       constants->offsets + i % kVectors);
        }
      }
      if (stage == kRoundingStages) {
        last[3] = last[kSums - 1];
        Isa::Pin(last[0] = kVectors == 4 ? Isa::PackFour(last[0], last[1], last[2], last[3])
                                         : Isa::PackCodes(last));
      }
      if (stage <= kRoundingStages) return;
      if (clamps) last[0] = Isa::MinCodes(Isa::MaxCodes(last[0], constants->low), constants->high);
      StoreRows(last[0], output, output_stride);
      output += kRows * output_stride;
    };
    const auto sum_tile = [&](const bool follows_one) GRAPHPRESS_INLINE_LAMBDA {
      Int sums[kSums];
      const ptrdiff_t index = has_indices ? *indices++ : 0;
      if (has_indices) input = first_input + index * stride;
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row, input += stride) {
        constants = Reread(constants);
        SumRow<kAreSmall>(input, pitch, constants->initial_sums,
                          reinterpret_cast<const Int*>(constants->weights), sums + row * kVectors,
                          [&](int step) GRAPHPRESS_INLINE_LAMBDA {
                            GRAPHPRESS_UNROLL
                            for (int stage = 0; stage < kStages; ++stage) {
                              if (follows_one && (2 * stage + 1) * kRows * kSteps / (2 * kStages) ==
                                                     row * kSteps + step)
                                advance(stage);
                            }
                          });
      }
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kSums; ++i) last[i] = sums[i];
      if (has_indices) output = first_output + index * output_stride;
    };
    sum_tile(false);
    while (rows -= kRows) sum_tile(true);
    GRAPHPRESS_UNROLL
    for (int stage = 0; stage < kStages; ++stage) advance(stage);
  }

  static GRAPHPRESS_INLINE void StoreRows(Int codes, uint8_t* to, ptrdiff_t stride) {
    if (kVectors == 4 || (kVectors < 3 && stride == kVectors * kLanes))
      return Isa::StoreUnaligned(to, codes);
    constexpr int kBytes = kVectors * kLanes;
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row)
      memcpy(to + row * stride, reinterpret_cast<const char*>(&codes) + row * kBytes, kBytes);
  }

  // The rows after the last whole tile, or all of them if they need the shared epilogue.
  static GRAPHPRESS_NOINLINE void RunRest(const ShallowTask& task, int first) {
    const Windows windows = task.windows;
    const Int* weights = reinterpret_cast<const Int*>(task.panel.weights);
    Int stored[kBlockRows * kVectors];
    for (; first < windows.count; first += kBlockRows) {
      const int rows = Least(windows.count - first, kBlockRows);
      for (int row = 0; row < rows; ++row) {
        Int sums[kVectors];
        SumRow<false>(windows.input + (first + row) * windows.stride, windows.input_pitch,
                      Reread(task.epilogue.initial_sums), weights = Reread(weights), sums,
                      [](int) {});
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) Isa::Store(stored + row * kVectors + i, sums[i]);
      }
      EpilogueWriter<Isa, kVectors>::Run(
          stored, rows, task.epilogue,
          {0, task.panel.channels, first * task.output_stride, task.output_stride});
    }
  }
};

// Pointwise layers with 8, 16, 24 or 32 input channels, and 3x3 filters on gray or RGB.
template <typename Isa>
ShallowKernel* FindShallowKernel(int lines, int line_bytes) {
  const int line_steps = (line_bytes - 1) / kStepBytes + 1;
  static constexpr ShallowKernel* kPointwise[] = {
      ShallowProduct<Isa, 1, 2>::Run, ShallowProduct<Isa, 1, 4>::Run,
      ShallowProduct<Isa, 1, 6>::Run, ShallowProduct<Isa, 1, 8>::Run};
  if (lines == 1 && line_steps % 2 == 0 && line_steps <= 8) return kPointwise[line_steps / 2 - 1];
  if (lines == 3 && line_steps == 1) return ShallowProduct<Isa, 3, 1>::Run;
  return lines == 3 && line_steps == 3 ? ShallowProduct<Isa, 3, 3>::Run : nullptr;
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_SHALLOW_H_

// A product of a few steps, which rounds its sums in registers.
//
// Widening every step keeps only the multipliers busy. The tiles are tiny, so that one tile's
// rounding fills the other pipes during the next tile's multiplies.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_SHALLOW_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_SHALLOW_H_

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
    const bool rounds = RoundsPlainly(task.epilogue) && task.panel.channels == kVectors * kLanes;
    const int rounded = rounds ? task.windows.count / kRows * kRows : 0;
    if (rounded) RoundTiles(task, rounded);
    if (rounded < task.windows.count) RunRest(task, rounded);
  }

 private:
  using Int = typename Isa::Int;
  static constexpr int kLanes = sizeof(Int) / 4, kSteps = kLines * kLineSteps;
  static constexpr int kRows = 4 / kVectors;  // They make one vector of codes.
  static constexpr int kBlockRows = 48;

  // Calls `between` after each step.
  template <typename Between>
  static GRAPHPRESS_INLINE void SumRow(const uint8_t* window, ptrdiff_t pitch,
                                       const int32_t* initial_sums, const Int* weights, Int* sums,
                                       Between between) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) sums[i] = Isa::Load(Reread(initial_sums) + i * kLanes);
    GRAPHPRESS_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      Isa::ByteProduct::template AddRow<kVectors>(
          sums,
          Isa::BroadcastStep(window + step / kLineSteps * pitch + step % kLineSteps * kStepBytes),
          [&](int i) GRAPHPRESS_INLINE_LAMBDA { return weights[step * kVectors + i]; });
      between(step);
    }
  }

  static GRAPHPRESS_NOINLINE void RoundTiles(const ShallowTask& task, int rows) {
    constexpr int kSums = kRows * kVectors,
                  kStages = kRoundingStages + 2;  // Then packing, and storing.
    const Epilogue& epilogue = task.epilogue;
    const int32_t* initial_sums = epilogue.initial_sums;
    const float *multipliers = epilogue.multipliers, *offsets = epilogue.offsets;
    const Int* weights = reinterpret_cast<const Int*>(task.panel.weights);
    const bool clamps = ClampsCodes(epilogue);
    const Int bounds[2] = {Isa::SplatCode(epilogue.low_code), Isa::SplatCode(epilogue.high_code)};
    const ptrdiff_t stride = task.windows.stride, pitch = task.windows.input_pitch;
    const ptrdiff_t output_stride = task.output_stride;
    const uint8_t* input = task.windows.input;
    uint8_t* output = static_cast<uint8_t*>(epilogue.output.data);
    Int last[4];  // The last tile's sums, on their way to becoming codes.
    const auto advance = [&](int stage) GRAPHPRESS_INLINE_LAMBDA {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kSums; ++i) {
        const int channel = i % kVectors * kLanes;
        if (stage < kRoundingStages)
          last[i] = RoundingStage<Isa>(stage, last[i], multipliers + channel, offsets + channel);
      }
      if (stage == kRoundingStages)
        last[3] = last[kSums - 1], Isa::Pin(last[0] = Isa::PackCodes(last));
      if (stage <= kRoundingStages) return;
      if (clamps)
        last[0] = Isa::MinCodes(Isa::MaxCodes(last[0], Reread(bounds)[0]), Reread(bounds)[1]);
      StoreRows(last[0], output, output_stride);
      output += kRows * output_stride;
    };
    const auto sum_tile = [&](const bool follows_one) GRAPHPRESS_INLINE_LAMBDA {
      Int sums[kSums];
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row, input += stride) {
        SumRow(input, pitch, initial_sums, weights = Reread(weights), sums + row * kVectors,
               [&](int step) GRAPHPRESS_INLINE_LAMBDA {
                 GRAPHPRESS_UNROLL
                 for (int stage = 0; stage < kStages; ++stage) {
                   if (follows_one &&
                       (2 * stage + 1) * kRows * kSteps / (2 * kStages) == row * kSteps + step)
                     advance(stage);
                 }
               });
      }
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kSums; ++i) last[i] = sums[i];
    };
    sum_tile(false);
    while (rows -= kRows) sum_tile(true);
    GRAPHPRESS_UNROLL
    for (int stage = 0; stage < kStages; ++stage) advance(stage);
  }

  static GRAPHPRESS_INLINE void StoreRows(Int codes, uint8_t* to, ptrdiff_t stride) {
    const __m128i halves[2] = {_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1)};
    if (kVectors == 4 || (kVectors < 3 && stride == kVectors * kLanes)) {
      Isa::StoreUnaligned(to, codes);
    } else if (kVectors == 1) {
      StoreQuarters<Isa>(to, stride, codes);
    } else {
      memcpy(to, &halves[0], 2 * kLanes);
      memcpy(to + (kVectors == 2 ? stride : 2 * kLanes), &halves[1],
             kVectors == 2 ? 2 * kLanes : kLanes);
    }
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
        SumRow(windows.input + (first + row) * windows.stride, windows.input_pitch,
               task.epilogue.initial_sums, weights = Reread(weights), sums, [](int) {});
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) Isa::Store(stored + row * kVectors + i, sums[i]);
      }
      EpilogueWriter<Isa, kVectors>::Run(
          stored, rows, task.epilogue,
          {0, task.panel.channels, first * task.output_stride, task.output_stride});
    }
  }
};

// Pointwise layers with 8, 16, 24 or 32 input channels, and 3x3 filters on RGB.
template <typename Isa>
ShallowKernel* FindShallowKernel(int lines, int line_steps) {
  static constexpr ShallowKernel* kPointwise[] = {
      ShallowProduct<Isa, 1, 2>::Run, ShallowProduct<Isa, 1, 4>::Run,
      ShallowProduct<Isa, 1, 6>::Run, ShallowProduct<Isa, 1, 8>::Run};
  if (lines == 1 && line_steps % 2 == 0 && line_steps <= 8) return kPointwise[line_steps / 2 - 1];
  return lines == 3 && line_steps == 3 ? ShallowProduct<Isa, 3, 3>::Run : nullptr;
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_SHALLOW_H_

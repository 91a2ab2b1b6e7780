// The product of one row, as in a step of a recurrent layer or of a decoder.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_GEMV_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_GEMV_H_

#include "tools/kernels/simd/epilogue.h"

namespace graphpress {

// For panels that have all their vectors. It reads each from kStreams places at once.
template <typename Isa, int kStreams, bool kFetchesAhead>
GRAPHPRESS_INLINE void MultiplyRow(const GemmTask& task) {
  using Int = typename Isa::Int;
  constexpr int kBytesAhead = 768, kLineBytes = 64;
  constexpr int kVectors = Isa::kGemmVectors, kLanes = sizeof(Int) / 4;
  const Epilogue epilogue = task.epilogue;
  const bool only_scales = CurveWriter<Isa>::OnlyScales(epilogue);
  const ptrdiff_t steps = task.panel.steps, length = steps / kStreams;
  const int channels = task.panel.channels, end = task.panel_count * channels;
  const int8_t* panel = task.panel.weights;
  for (int first = 0; first < end; first += channels, panel += task.panel_bytes) {
    Int sums[kVectors], stored[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      sums[i] = Isa::Load(epilogue.initial_sums + first + i * kLanes);
    }
    const Int* weights = reinterpret_cast<const Int*>(panel);
    const auto add_step = [&, input = task.input.data](ptrdiff_t step) GRAPHPRESS_INLINE_LAMBDA {
      GRAPHPRESS_UNROLL
      for (int at = 0; at < int{sizeof sums} * kFetchesAhead; at += kLineBytes) {
        __builtin_prefetch(reinterpret_cast<const char*>(weights + step * kVectors) + kBytesAhead +
                           at);
      }
      Isa::ByteProduct::template AddRow<kVectors>(
          sums, Isa::BroadcastStep(input + step * kStepBytes),
          [&](int i) { return weights[step * kVectors + i]; });
    };
    for (ptrdiff_t step = 0; step < length; ++step) {
      GRAPHPRESS_UNROLL
      for (int stream = 0; stream < kStreams; ++stream) add_step(stream * length + step);
    }
    for (ptrdiff_t step = kStreams * length; step < steps; ++step) add_step(step);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) stored[i] = sums[i];
    if (only_scales && channels == kVectors * kLanes) {
      CurveWriter<Isa>::RunRow(stored, 0, epilogue,
                               {first, kVectors * kLanes, first, 0, task.row_scales});
    } else {
      EpilogueWriter<Isa, kVectors>::Run(stored, 1, task.epilogue,
                                         {first, channels, first, 0, task.row_scales});
    }
  }
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_GEMV_H_

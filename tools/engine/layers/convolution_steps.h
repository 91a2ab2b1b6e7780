// The ways to run a convolution. All give the same sums.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_CONVOLUTION_STEPS_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_CONVOLUTION_STEPS_H_

#include "tools/engine/layers/row_quantizer.h"
#include "tools/engine/layers/weighted.h"
#include "tools/engine/layers/window.h"
#include "tools/kernels/packing.h"

namespace graphpress {

// For the estimates of cycles.
constexpr float kCyclesToFinishAVector = 2.5;
constexpr float kStreamedBytesPerCycle = 4;  // Weights that come from beyond a core's own caches.

struct ConvolutionJob {
  int64_t Pixels() const { return int64_t{window.batch} * window.y.output * window.x.output; }

  const Kernels& kernels;
  const PackedFilter& filter;
  Window window;
  int groups, outputs;
  const Tensor& input;
  EpilogueCache epilogue;
  int threads;
  const RowQuantizer* row_quantizer;  // Null if the input is codes.
};

// A matrix product whose rows are the output pixels' windows.
Step MakeGemmStep(ConvolutionJob job);
float GemmCycles(const ConvolutionJob& job);

// The same sums, from windows that are read in place. Kernels, groups or dilation may rule it out.
bool AllowsDirect(const ConvolutionJob& job);
Step MakeDirectStep(ConvolutionJob job);

// For a 3x3 filter with one group, and no stride or dilation.
Step MakeWinogradStep(ConvolutionJob job, const WinogradFilter& filter);
float WinogradCycles(const ConvolutionJob& job);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_CONVOLUTION_STEPS_H_

// Lays weights out as a kernel's tile asks. Done once, when a layer is loaded.

#ifndef GRAPHPRESS_TOOLS_KERNELS_PACKING_H_
#define GRAPHPRESS_TOOLS_KERNELS_PACKING_H_

#include <vector>

#include "tools/kernels/buffer.h"
#include "tools/kernels/kernels.h"

namespace graphpress {

// A [spans * span_bytes][channels] matrix. Each span of rows multiplies adjacent input bytes, and
// is padded with zeros to whole steps.
struct WeightMatrix {
  const int8_t* data;
  ptrdiff_t row_stride;
  int spans;
  int span_bytes;
  int channels;

  int StepsPerSpan() const { return (span_bytes + kStepBytes - 1) / kStepBytes; }
};

class PackedPanel {
 public:
  // `matrix` has at most one panel's channels.
  PackedPanel(const WeightMatrix& matrix, const GemmTile& tile);

  Panel View() const;

 private:
  int channels_;
  Buffer weights_;
  std::vector<int32_t> step_ids_;
  int lone_steps_ = 0;
  std::vector<uint8_t> run_lengths_;
};

struct PackedDepthwise {
  // `weights` is [filter_taps][channels].
  PackedDepthwise(const int8_t* weights, int filter_taps, int channels, const DepthwiseTile& tile);

  int taps;
  int period;
  Buffer data;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_PACKING_H_

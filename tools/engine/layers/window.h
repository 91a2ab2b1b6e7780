// The geometry of a filter or pool that slides over an NHWC image.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_WINDOW_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_WINDOW_H_

#include <algorithm>

#include "tools/graphdef/error.h"
#include "tools/graphdef/node.h"
#include "tools/graphdef/tensor.h"

namespace graphpress {

struct TapRange {
  int first, end;
};

struct Axis {
  int taps = 1;
  int stride = 1;
  int dilation = 1;
  int pad_before = 0;
  int pad_after = 0;
  int input = 0;
  int output = 0;

  // How many inputs lie under `outputs` adjacent outputs.
  int64_t Extent(int64_t outputs) const {
    return (outputs - 1) * stride + int64_t{taps - 1} * dilation + 1;
  }
  int FirstInput(int output_index) const { return output_index * stride - pad_before; }
  TapRange TapsInside(int output_index) const;  // Those that do not fall on padding.
};

struct Window {
  Window() = default;
  // Reads `strides`, `padding`, and where the op has them `dilations` and `explicit_paddings`.
  Window(const Node& node, int64_t filter_height, int64_t filter_width);

  static Window OfPool(const Node& node);  // Also reads `ksize`.

  // Completes the axes for one input.
  Window Over(const Shape& input) const;

  bool IsPadded() const { return y.pad_before || y.pad_after || x.pad_before || x.pad_after; }
  bool IsPointwise() const {
    return y.taps == 1 && x.taps == 1 && y.stride == 1 && x.stride == 1 && !IsPadded();
  }
  int64_t MostTapsInside() const {
    return int64_t{std::min(y.taps, y.input)} * std::min(x.taps, x.input);
  }
  Shape OutputShape(int64_t output_channels) const {
    return {batch, y.output, x.output, output_channels};
  }

  bool pads_to_same = false;
  int batch = 0;
  Axis y, x;
  int channels = 0;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_WINDOW_H_

#include "tools/engine/layers/window.h"

#include <array>

#include "tools/kernels/buffer.h"

namespace graphpress {
namespace {

int CheckSize(int64_t value, int64_t least, const char* name) {
  Require(value >= least && value <= kMaxElements, name, " cannot be ", value);
  return value;
}

void Complete(Axis& axis, int64_t input, bool pads_to_same, const char* name) {
  axis.input = input;
  const int64_t filter = CheckSize(axis.Extent(1), 1, "the dilated filter's size");
  if (pads_to_same && input > 0) {
    const int64_t total = std::max<int64_t>(axis.Extent(DivideUp(input, axis.stride)) - input, 0);
    axis.pad_before = total / 2;
    axis.pad_after = total - total / 2;
  }
  const int64_t padded = CheckSize(input + axis.pad_before + axis.pad_after, 0, "a padded size");
  // As in TensorFlow, an input that is a little too small gives an empty output.
  axis.output =
      pads_to_same ? DivideUp(input, axis.stride) : (padded - filter + axis.stride) / axis.stride;
  Require(axis.output >= 0, "the input's ", name, ", ", input, ", is less than the filter's, ",
          filter);
}

// Reads an attribute of the form [1, height, width, 1].
std::array<int64_t, 2> SpatialPair(const Node& node, const char* attribute) {
  const std::vector<int64_t> values = node.Ints(attribute);
  Require(values.size() == 4 && values[0] == 1 && values[3] == 1, attribute,
          " must be [1, height, width, 1], not ", values);
  return {CheckSize(values[1], 1, attribute), CheckSize(values[2], 1, attribute)};
}

}  // namespace

TapRange Axis::TapsInside(int output_index) const {
  const int64_t start = FirstInput(output_index);
  const int first = std::min<int64_t>(DivideUp(std::max<int64_t>(-start, 0), dilation), taps);
  return {first, int(std::clamp<int64_t>(DivideUp(input - start, dilation), first, taps))};
}

Window::Window(const Node& node, int64_t filter_height, int64_t filter_width) {
  const std::string_view padding = node.String("padding");
  Require(padding == "SAME" || padding == "VALID" || padding == "EXPLICIT", "padding '", padding,
          "' is not SAME, VALID or EXPLICIT");
  pads_to_same = padding == "SAME";
  std::vector<int64_t> pads(8);
  if (padding == "EXPLICIT") pads = node.Ints("explicit_paddings");
  Require(pads.size() == 8 && !pads[0] && !pads[1] && !pads[6] && !pads[7],
          "explicit_paddings must be [0, 0, top, bottom, left, right, 0, 0], not ", pads);
  for (int i = 0; i < 2; ++i) {
    Axis& axis = i ? x : y;
    axis.taps = CheckSize(i ? filter_width : filter_height, 1, "the filter's size");
    axis.stride = SpatialPair(node, "strides")[i];
    if (node.Has("dilations")) axis.dilation = SpatialPair(node, "dilations")[i];
    axis.pad_before = CheckSize(pads[2 + 2 * i], 0, "a padding");
    axis.pad_after = CheckSize(pads[3 + 2 * i], 0, "a padding");
  }
}

Window Window::OfPool(const Node& node) {
  const auto [height, width] = SpatialPair(node, "ksize");
  const Window window(node, height, width);
  for (const Axis& axis : {window.y, window.x}) {
    Require(axis.pad_before < axis.taps && axis.pad_after < axis.taps && axis.dilation == 1,
            "a pool's padding must be smaller than its window");
  }
  return window;
}

Window Window::Over(const Shape& input) const {
  Require(input.size() == 4, "the input must be NHWC, not of shape ", input);
  Window window = *this;
  window.batch = input[0];
  Complete(window.y, input[1], pads_to_same, "height");
  Complete(window.x, input[2], pads_to_same, "width");
  window.channels = input[3];
  return window;
}

}  // namespace graphpress

#include "tools/engine/layers/window.h"

#include <algorithm>
#include <cstring>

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

// Small copies of unknown size, without a call for each. It overruns both ends by up to 15 bytes.
void CopyPixels(const uint8_t* from, ptrdiff_t from_step, int pixels, int bytes, uint8_t* to) {
  for (int pixel = 0; pixel < pixels; ++pixel, from += from_step, to += bytes) {
    for (int i = 0; i < bytes; i += 16) std::memcpy(to + i, from + i, 16);
  }
}

}  // namespace

std::array<int64_t, 2> SpatialPair(const Node& node, const char* attribute) {
  const std::vector<int64_t> values = node.Ints(attribute);
  Require(values.size() == 4 && values[0] == 1 && values[3] == 1, attribute,
          " must be [1, height, width, 1], not ", ToString(values));
  return {CheckSize(values[1], 1, attribute), CheckSize(values[2], 1, attribute)};
}

Window::Window(const Node& node, int64_t filter_height, int64_t filter_width) {
  const std::string_view padding = node.String("padding");
  Require(padding == "SAME" || padding == "VALID" || padding == "EXPLICIT", "padding '", padding,
          "' is not SAME, VALID or EXPLICIT");
  pads_to_same = padding == "SAME";
  std::vector<int64_t> pads(8);
  if (padding == "EXPLICIT") pads = node.Ints("explicit_paddings");
  Require(pads.size() == 8 && !pads[0] && !pads[1] && !pads[6] && !pads[7],
          "explicit_paddings must be [0, 0, top, bottom, left, right, 0, 0], not ", ToString(pads));
  for (int i = 0; i < 2; ++i) {
    Axis& axis = i ? x : y;
    axis.taps = CheckSize(i ? filter_width : filter_height, 1, "the filter's size");
    axis.stride = SpatialPair(node, "strides")[i];
    if (node.Has("dilations")) axis.dilation = SpatialPair(node, "dilations")[i];
    axis.pad_before = CheckSize(pads[2 + 2 * i], 0, "a padding");
    axis.pad_after = CheckSize(pads[3 + 2 * i], 0, "a padding");
  }
}

Window Window::Over(const Shape& input) const {
  Require(input.size() == 4, "the input must be NHWC, not of shape ", ToString(input));
  Window window = *this;
  window.batch = input[0];
  Complete(window.y, input[1], pads_to_same, "height");
  Complete(window.x, input[2], pads_to_same, "width");
  window.channels = input[3];
  return window;
}

Strips::Strips(const Window& window, int64_t pixels, int column_multiple)
    : batch_(window.batch), height_(window.y.output), width_(window.x.output) {
  pixels = std::max<int64_t>(pixels, 1);
  rows_ = DivideUp(height_, DivideUp(height_, DivideUp(pixels, width_)));
  const int64_t parts = std::max<int64_t>(width_ / pixels, 1);
  columns_ = std::min<int64_t>(RoundUp(DivideUp(width_, parts), column_multiple), width_);
  down_ = DivideUp(height_, rows_);
  across_ = DivideUp(width_, columns_);
}

Strip Strips::operator[](int index) const {
  const int x = index % across_ * columns_, y = index / across_ % down_ * rows_;
  return {index / across_ / down_, y, std::min(rows_, height_ - y), x,
          std::min(columns_, width_ - x)};
}

void CopyPatch(const Window& window, const uint8_t* input, const PatchArea& area, uint8_t padding,
               uint8_t* patch, ptrdiff_t pitch) {
  const ptrdiff_t channels = window.channels, pixel_bytes = channels * area.repeats;
  const auto columns_before = [&](int64_t x) {
    return std::min<int64_t>(DivideUp(std::max<int64_t>(x - area.x, 0), area.x_step), area.columns);
  };
  const int first = columns_before(0), end = columns_before(window.x.input);
  for (int y = area.y; y < area.y + area.rows; ++y, patch += pitch) {
    if (y < 0 || y >= window.y.input || first == end) {
      std::memset(patch, padding, area.columns * pixel_bytes);
      continue;
    }
    const ptrdiff_t row = ptrdiff_t{area.image} * window.y.input + y;
    const uint8_t* from = input + (row * window.x.input + area.x + first * area.x_step) * channels;
    uint8_t* to = patch + first * pixel_bytes;
    if (area.repeats > 1) {
      for (int x = first; x < end; ++x, from += area.x_step * channels) {
        for (int c = 0; c < channels; ++c) to = std::fill_n(to, area.repeats, from[c]);
      }
    } else if (area.x_step > 1) {
      CopyPixels(from, area.x_step * channels, end - first, channels, to);
    } else {
      std::memcpy(to, from, (end - first) * channels);
    }
    std::memset(patch, padding, first * pixel_bytes);
    std::memset(patch + end * pixel_bytes, padding, (area.columns - end) * pixel_bytes);
  }
}

}  // namespace graphpress

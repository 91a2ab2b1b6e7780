// The geometry of a filter or pool that slides over an NHWC image.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_WINDOW_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_WINDOW_H_

#include <array>

#include "tools/engine/layer.h"

namespace graphpress {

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
};

struct Window {
  Window() = default;
  // Reads `strides`, `padding`, and where the op has them `dilations` and `explicit_paddings`.
  Window(const Node& node, int64_t filter_height, int64_t filter_width);

  // Completes the axes for one input.
  Window Over(const Shape& input) const;

  bool IsPadded() const { return y.pad_before || y.pad_after || x.pad_before || x.pad_after; }
  Shape OutputShape(int64_t output_channels) const {
    return {batch, y.output, x.output, output_channels};
  }

  bool pads_to_same = false;
  int batch = 0;
  Axis y, x;
  int channels = 0;
};

// Reads an attribute of the form [1, height, width, 1].
std::array<int64_t, 2> SpatialPair(const Node& node, const char* attribute);

// A rectangle of one image's output pixels: the unit of work of a convolution.
struct Strip {
  int image;
  int y, rows;
  int x, columns;
};

// Cuts a window's output into strips of about `pixels`: whole rows, or else parts of one row.
class Strips {
 public:
  // Parts of a row are a multiple of `column_multiple` long.
  Strips(const Window& window, int64_t pixels, int column_multiple);

  int count() const { return batch_ * down_ * across_; }
  int max_rows() const { return rows_; }
  int max_columns() const { return columns_; }
  Strip operator[](int index) const;

 private:
  int batch_, height_, width_;
  int rows_, columns_;
  int down_, across_;
};

// Which input pixels to copy: `rows` rows from y on, and of each `columns` pixels, x_step apart.
struct PatchArea {
  int image;
  int y, rows;
  int x, columns;
  int x_step = 1;
  int repeats = 1;  // Of each channel.
};

// Copies input pixels to rows `pitch` bytes apart, with `padding` for those outside the image, so
// that kernels need no border cases. It may write kOverreadBytes past the pixels of each row.
void CopyPatch(const Window& window, const uint8_t* input, const PatchArea& area, uint8_t padding,
               uint8_t* patch, ptrdiff_t pitch);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_WINDOW_H_

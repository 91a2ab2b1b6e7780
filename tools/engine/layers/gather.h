// Copies of input pixels that spare the kernels all strides and borders.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_GATHER_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_GATHER_H_

#include "tools/engine/layers/window.h"

namespace graphpress {

// How far both copies may write past the end of a row.
constexpr int kCopyOverrunBytes = 15;

struct WindowRows {
  uint8_t* data;
  ptrdiff_t stride;            // From one output pixel's window to the next,
  ptrdiff_t filter_row_pitch;  // and from one row of a window to the next.
};

// Copies the windows of `count` output pixels, with the first `channels` of each input pixel, and
// `padding` for those outside the image.
void GatherWindows(const Window& window, const uint8_t* input, int channels, int first_pixel,
                   int count, uint8_t padding, const WindowRows& rows);

// Which input pixels to copy: `rows` rows from y on, and of each `columns` pixels, x_step apart.
struct PatchArea {
  int image;
  int y, rows;
  int x, columns;
  int x_step = 1;
  int repeats = 1;  // Of each channel.
};

// Copies input pixels to rows `pitch` bytes apart, with `padding` for those outside the image.
void CopyPatch(const Window& window, const uint8_t* input, const PatchArea& area, uint8_t padding,
               uint8_t* patch, ptrdiff_t pitch);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_GATHER_H_

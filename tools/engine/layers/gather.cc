#include "tools/engine/layers/gather.h"

#include <algorithm>
#include <cstring>

#include "tools/kernels/buffer.h"

namespace graphpress {
namespace {

constexpr int kChunkBytes = kCopyOverrunBytes + 1;

template <int kChunks>
void CopyChunks(const uint8_t* from, ptrdiff_t from_step, int count, uint8_t* to,
                ptrdiff_t to_step) {
  for (; count > 0; --count, from += from_step, to += to_step)
    std::memcpy(to, from, kChunks * kChunkBytes);
}

// Copies `count` pieces. The short ones are rounded up to chunks, which needs no call for each.
void CopyPieces(const uint8_t* from, ptrdiff_t from_step, int count, ptrdiff_t bytes, uint8_t* to,
                ptrdiff_t to_step) {
  switch (DivideUp(bytes, kChunkBytes)) {
    case 1:
      return CopyChunks<1>(from, from_step, count, to, to_step);
    case 2:
      return CopyChunks<2>(from, from_step, count, to, to_step);
    case 3:
      return CopyChunks<3>(from, from_step, count, to, to_step);
    case 4:
      return CopyChunks<4>(from, from_step, count, to, to_step);
    default:
      for (; count > 0; --count, from += from_step, to += to_step) std::memcpy(to, from, bytes);
  }
}

// Fills a Word with each code, at places that are `step` apart.
template <typename Word>
void FillWords(const uint8_t* __restrict from, ptrdiff_t count, ptrdiff_t step, uint8_t* to) {
  for (ptrdiff_t i = 0; i < count; ++i) {
    const Word word = from[i] * (Word(~Word{0}) / 255);
    std::memcpy(to + i * step, &word, sizeof word);
  }
}

// Writes each code `times` times. What a word has too many, the next one overwrites.
void Repeat(const uint8_t* from, ptrdiff_t count, int times, uint8_t* to) {
  if (times == 2) return FillWords<uint16_t>(from, count, 2, to);  // This one is vectorized.
  if (times <= 8) return FillWords<uint64_t>(from, count, times, to);
  for (ptrdiff_t i = 0; i < count; ++i) std::memset(to + i * times, from[i], times);
}

// Of `count` places that lie `step` apart from `start` on, how many come before `limit`.
int CountBefore(int64_t start, int step, int count, int64_t limit) {
  if (start >= limit) return 0;
  if (start + int64_t{count - 1} * step < limit) return count;
  return DivideUp(limit - start, step);
}

// Copies one row of the windows of adjacent output pixels. `line` is the input's row.
void GatherWindowRow(const Window& window, const uint8_t* line, ptrdiff_t channels, int first_x,
                     int count, uint8_t padding, uint8_t* to, ptrdiff_t stride) {
  const Axis& axis = window.x;
  const ptrdiff_t pixel = window.channels, start = axis.FirstInput(first_x);
  // Where a window's taps are adjacent in the input, they are one piece.
  const int piece_taps = axis.dilation == 1 && channels == pixel ? axis.taps : 1;
  for (int tap = 0; tap < axis.taps; tap += piece_taps, to += channels) {
    const ptrdiff_t x = start + ptrdiff_t{tap} * axis.dilation;
    const int first = CountBefore(x, axis.stride, count, 0);
    const int end =
        std::max(first, CountBefore(x + piece_taps - 1, axis.stride, count, axis.input));
    if (first < end) {
      CopyPieces(line + (x + first * axis.stride) * pixel, axis.stride * pixel, end - first,
                 piece_taps * channels, to + first * stride, stride);
    }
    const auto copy_at_border = [&](int i) {
      const ptrdiff_t left = x + i * axis.stride;
      const int before = CountBefore(left, 1, piece_taps, 0);
      const int inside = CountBefore(left, 1, piece_taps, axis.input) - before;
      uint8_t* piece = to + i * stride;
      std::memset(piece, padding, piece_taps * channels);
      if (inside)
        std::memcpy(piece + before * channels, line + (left + before) * pixel, inside * channels);
    };
    for (int i = 0; i < first; ++i) copy_at_border(i);
    for (int i = end; i < count; ++i) copy_at_border(i);
  }
}

}  // namespace

void GatherWindows(const Window& window, const uint8_t* input, int channels, int first_pixel,
                   int count, uint8_t padding, const WindowRows& rows) {
  const ptrdiff_t pitch = ptrdiff_t{window.x.input} * window.channels;
  uint8_t* to = rows.data;
  for (int x = first_pixel % window.x.output, row = first_pixel / window.x.output; count > 0;
       x = 0, ++row) {
    const int pixels = std::min(count, window.x.output - x),
              top = window.y.FirstInput(row % window.y.output);
    const uint8_t* image = input + row / window.y.output * pitch * window.y.input;
    for (int tap = 0; tap < window.y.taps; ++tap) {
      const int y = top + tap * window.y.dilation;
      uint8_t* place = to + tap * rows.filter_row_pitch;
      if (y >= 0 && y < window.y.input) {
        GatherWindowRow(window, image + y * pitch, channels, x, pixels, padding, place,
                        rows.stride);
        continue;
      }
      for (int i = 0; i < pixels; ++i)
        std::memset(place + i * rows.stride, padding, rows.filter_row_pitch);
    }
    count -= pixels, to += pixels * rows.stride;
  }
}

void CopyPatch(const Window& window, const uint8_t* input, const PatchArea& area, uint8_t padding,
               uint8_t* patch, ptrdiff_t pitch) {
  const ptrdiff_t channels = window.channels, pixel_bytes = channels * area.repeats;
  const int first = CountBefore(area.x, area.x_step, area.columns, 0);
  const int end = CountBefore(area.x, area.x_step, area.columns, window.x.input);
  for (int y = area.y; y < area.y + area.rows; ++y, patch += pitch) {
    if (y < 0 || y >= window.y.input || first == end) {
      std::memset(patch, padding, area.columns * pixel_bytes);
      continue;
    }
    const ptrdiff_t row = ptrdiff_t{area.image} * window.y.input + y;
    const uint8_t* from = input + (row * window.x.input + area.x + first * area.x_step) * channels;
    uint8_t* to = patch + first * pixel_bytes;
    if (area.repeats > 1) {
      const int pixels_at_once = area.x_step > 1 ? 1 : end - first;
      for (int x = 0; x < end - first; x += pixels_at_once) {
        Repeat(from + x * channels * area.x_step, pixels_at_once * channels, area.repeats,
               to + x * pixel_bytes);
      }
    } else if (area.x_step > 1) {
      CopyPieces(from, area.x_step * channels, end - first, channels, to, channels);
    } else {
      std::memcpy(to, from, (end - first) * channels);
    }
    std::memset(patch, padding, first * pixel_bytes);
    std::memset(patch + end * pixel_bytes, padding, (area.columns - end) * pixel_bytes);
  }
}

}  // namespace graphpress

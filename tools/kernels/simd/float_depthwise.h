// A depthwise convolution of floats. Every path gives the same bits: each sum starts from its bias,
// and takes the taps inside the image in order, with fused multiply-adds.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_DEPTHWISE_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_DEPTHWISE_H_

#include "tools/kernels/simd/row_sums.h"
#include "tools/kernels/simd/turning.h"

namespace graphpress {
namespace {

template <typename Wide>
class FloatDepthwise {
 public:
  static void Run(const FloatDepthwiseTask& task) {
    const Tile tile = ChooseTile(task);
    if (!tile.run) return RunAnyFilter(task);
    const ptrdiff_t length = ptrdiff_t{task.pixels} * task.channels;
    for (int i = 0; i < task.row_count; ++i) {
      float* output = task.output + i * length;
      // The last tile may overlap the one before it.
      for (int x = 0; x < task.pixels; x += tile.pixels) {
        tile.run(task, task.rows[i], Least(x, task.pixels - tile.pixels), output);
      }
      FinishRow(task, i);
    }
  }

  static void RunAnyFilter(const FloatDepthwiseTask& task) {
    const auto run = task.channels < kLanes ? RunAnyTile<true> : RunAnyTile<false>;
    const ptrdiff_t length = ptrdiff_t{task.pixels} * task.channels;
    for (int i = 0; i < task.row_count; ++i) {
      float* output = task.output + i * length;
      for (int x = 0, count; x < task.pixels; x += count) {
        run(task, task.rows[i], x, count = Least(task.pixels - x, kMostPixels), output);
      }
      FinishRow(task, i);
    }
  }

  // Applies the curve to a row of results, and sums them.
  static GRAPHPRESS_NOINLINE void FinishRow(const FloatDepthwiseTask& task, ptrdiff_t row) {
    const ptrdiff_t length = ptrdiff_t{task.pixels} * task.channels;
    float* const values = task.output + row * length;
    WithCurve(task.curve,
              [&](auto curve) { Activate<decltype(curve)::kValue>(task, values, length); });
    if (!task.row_sums) return;
    RowSums<Wide>::Run(values, task.pixels, task.channels, task.row_sums + row * task.channels);
  }

  // A tile is adjacent pixels, whose sums stay in registers and which share their loads. At most
  // half of the filter may lie on padding at either end.
  static bool SuitsTiles(const FloatDepthwiseTask& task) {
    const ptrdiff_t past_end =
        ptrdiff_t{task.pixels - 1} * task.stride + task.taps - task.pad_before - task.width;
    return (task.taps == 3 || task.taps == 5) && task.dilation == 1 && task.stride <= 2 &&
           task.pad_before <= task.taps / 2 && past_end <= task.taps / 2;
  }

  // Of tiles with several widths, the one that wastes least. It is empty if all are too wide.
  template <typename AnyTile, int kCount>
  static AnyTile BestTile(const AnyTile (&tiles)[kCount], int pixels) {
    const auto cost = [=](const AnyTile& tile) {
      return ((pixels - 1) / tile.pixels + 1) * (tile.pixels + 1ll);
    };
    AnyTile best = {};
    for (const AnyTile& tile : tiles) {
      if (tile.pixels <= pixels && (!best.run || cost(tile) < cost(best))) best = tile;
    }
    return best;
  }

  // Where a tile lies along a row. As integers, addresses may lie outside the image.
  struct TilePlace {
    GRAPHPRESS_INLINE TilePlace(const FloatDepthwiseTask& task, const FloatDepthwiseRow& row,
                                int left)
        : step(task.channels * intptr_t{sizeof(float)}),
          line_step(task.line_step * sizeof(float)),
          input(reinterpret_cast<intptr_t>(row.input) + left * step),
          first(-left),
          end(task.width - left),
          first_line(row.first_line),
          lines(row.lines) {}

    intptr_t step, line_step, input;
    int first, end;  // The columns inside the image.
    ptrdiff_t first_line, lines;
  };

  // For the vector of channels that starts at `channel`, and whose weights are `block`. It reads
  // `lanes` of them.
  template <int kTaps, int kStride, int kPixels>
  static GRAPHPRESS_INLINE void SumTile(const TilePlace& place, ptrdiff_t channel,
                                        const Wide* block, Wide* sums, int lanes = kLanes) {
    constexpr int kColumns = (kPixels - 1) * kStride + kTaps, kHalf = kTaps / 2;
    GRAPHPRESS_UNROLL
    for (int pixel = 0; pixel < kPixels; ++pixel) sums[pixel] = block[0];
    const Wide *weights = block + 1 + place.first_line * kTaps, *const last =
                                                                    weights + place.lines * kTaps;
    for (intptr_t start = place.input + channel * sizeof(float); weights != last;
         weights += kTaps, start += place.line_step) {
      Wide taps[kTaps];
      GRAPHPRESS_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) taps[tap] = weights[tap];
      intptr_t at = start;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kColumns; ++i) {
        if (i % 3 == 0 && i) at = Reread(at + 3 * place.step);
        if ((i < kHalf && i < place.first) || (i >= kColumns - kHalf && i >= place.end)) continue;
        Wide values =
            Square<Wide>::LoadUpTo(reinterpret_cast<const float*>(at + i % 3 * place.step), lanes);
#ifdef __AVX512F__
        asm("" : "+v"(values));  // GCC would load them again for each multiply.
#endif
        GRAPHPRESS_UNROLL
        for (int pixel = 0; pixel < kPixels; ++pixel) {
          const int tap = i - pixel * kStride;
          if (tap >= 0 && tap < kTaps) sums[pixel] = Fused(values, taps[tap], sums[pixel]);
        }
      }
    }
  }

  template <int kPixels>
  static GRAPHPRESS_INLINE void StoreTile(const Wide* results, float* to, int channels,
                                          int lanes = kLanes) {
    GRAPHPRESS_UNROLL
    for (int pixel = 0; pixel < kPixels; ++pixel, to = Reread(to + channels)) {
      Square<Wide>::StoreUpTo(to, Wide(results[pixel]), lanes);
    }
  }

 private:
  static constexpr int kLanes = sizeof(Wide) / sizeof(float), kMostPixels = 8;

  struct Tile {
    void (*run)(const FloatDepthwiseTask& task, const FloatDepthwiseRow& row, int x, float* output);
    int pixels;
  };

  static Tile ChooseTile([[maybe_unused]] const FloatDepthwiseTask& task) {
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)  // Elsewhere each multiply is a call.
    if (!SuitsTiles(task) || task.channels < kLanes) return {};
    if (task.taps == 3) return (task.stride == 1 ? TileFor<3, 1> : TileFor<3, 2>)(task.pixels);
    return (task.stride == 1 ? TileFor<5, 1> : TileFor<5, 2>)(task.pixels);
#else
    return {};
#endif
  }

  // A narrower tile would wait for its multiplies.
  template <int kTaps, int kStride>
  static Tile TileFor(int pixels) {
    constexpr Tile kTiles[] = {{RunTile<kTaps, kStride, 8>, 8},
                               {RunTile<kTaps, kStride, 7>, 7},
                               {RunTile<kTaps, kStride, 5>, 5},
                               {RunTile<kTaps, kStride, 4>, 4}};
    return BestTile(kTiles, pixels);
  }

  template <int kTaps, int kStride, int kPixels>
  static void RunTile(const FloatDepthwiseTask& task, const FloatDepthwiseRow& row, int x,
                      float* results) {
    const TilePlace place(task, row, x * kStride - task.pad_before);
    const int channels = task.channels;
    const ptrdiff_t block_vectors = task.block_vectors;
    const float low = task.low, high = task.high;
    const bool clamps = low >= -__FLT_MAX__ || high <= __FLT_MAX__;
    float* const output = results + ptrdiff_t{x} * channels;
    const Wide* block = reinterpret_cast<const Wide*>(task.weights);
    for (int next = 0; next < channels; next += kLanes, block += block_vectors) {
      const ptrdiff_t channel = Least(next, channels - kLanes);
      Wide sums[kPixels];
      SumTile<kTaps, kStride, kPixels>(place, channel, block, sums);
      if (clamps) {
        GRAPHPRESS_UNROLL
        for (Wide& sum : sums) sum = AtLeast(AtMost(sum, high), low);
      }
      StoreTile<kPixels>(sums, output + channel, channels);
    }
  }

  // For any filter. Its pixels share only the weights.
  template <bool kHasFewChannels>
  static void RunAnyTile(const FloatDepthwiseTask& task, const FloatDepthwiseRow& row, int x,
                         int pixels, float* output) {
    const ptrdiff_t channels = task.channels, width = task.width;
    const int64_t stride = task.stride, left = x * stride - task.pad_before,
                  step = stride * channels;
    const int count = kHasFewChannels ? channels : kLanes;
    const Wide* block = reinterpret_cast<const Wide*>(task.weights);
    for (ptrdiff_t next = 0; next < channels; next += kLanes, block += task.block_vectors) {
      const ptrdiff_t channel = Least(next, channels - count);
      Wide sums[kMostPixels];
      GRAPHPRESS_UNROLL
      for (Wide& sum : sums) sum = block[0];
      const Wide* weight = block + 1 + ptrdiff_t{row.first_line} * task.taps;
      for (ptrdiff_t y = 0; y < row.lines; ++y) {
        const float* line = row.input + y * task.line_step + channel;
        int64_t column = left;
        for (const Wide* end = weight + task.taps; weight != end;
             ++weight, column += task.dilation) {
          const auto add = [&, factor = *weight](int pixel) GRAPHPRESS_INLINE_LAMBDA {
            const float* from = line + (column * channels + pixel * step);
            sums[pixel] = Fused(Square<Wide>::LoadUpTo(from, count), factor, sums[pixel]);
          };
          if (column >= 0 && column + (kMostPixels - 1) * stride < width) {
            GRAPHPRESS_UNROLL
            for (int pixel = 0; pixel < kMostPixels; ++pixel) add(pixel);
          } else {
            GRAPHPRESS_UNROLL
            for (int pixel = 0; pixel < kMostPixels; ++pixel) {
              if (uint64_t(column + pixel * stride) < uint64_t(width)) add(pixel);
            }
          }
        }
      }
      GRAPHPRESS_UNROLL
      for (int pixel = 0; pixel < kMostPixels; ++pixel) {
        if (pixel >= pixels) break;
        Square<Wide>::StoreUpTo(output + (x + pixel) * channels + channel,
                                AtLeast(AtMost(sums[pixel], task.high), task.low), count);
      }
    }
  }

  template <Curve kCurve>
  static void Activate(const FloatDepthwiseTask& task, float* values, ptrdiff_t count) {
    if constexpr (kCurve != Curve::kNone) {
      const auto activated =
          [slope = Filled<Wide>(task.slope), gain = task.gain](Wide x)
              GRAPHPRESS_INLINE_LAMBDA { return CurveAt<kCurve>(x, slope) * gain; };
      // Only the usual curves are worth the size of a longer loop.
      constexpr bool kIsUsual = kCurve == Curve::kHardSwish || kCurve == Curve::kFastSwish;
      for (; kIsUsual && count >= 4 * kLanes; count -= 4 * kLanes, values += 4 * kLanes) {
        Wide results[4];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < 4; ++i) {
          results[i] = activated(LoadFloats<Wide>(values + i * kLanes));
        }
        GRAPHPRESS_UNROLL
        for (int i = 0; i < 4; ++i) memcpy(values + i * kLanes, &results[i], sizeof(Wide));
      }
      for (; count > 0; count -= kLanes, values += kLanes) {
        const Wide result = activated(Square<Wide>::LoadUpTo(values, count));
        Square<Wide>::StoreUpTo(values, result, count);
      }
    }
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_DEPTHWISE_H_

// A depthwise convolution of floats. Every path gives the same bits: each sum starts from its bias,
// and takes the taps inside the image in order, with fused multiply-adds.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_DEPTHWISE_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_DEPTHWISE_H_

#include "tools/kernels/simd/turning.h"

namespace graphpress {
namespace {

template <typename Wide>
class FloatDepthwise {
 public:
  static void Run(const FloatDepthwiseTask& task) {
    const Tile tile = ChooseTile(task);
    if (tile.run) {
      // The last tile may overlap the one before it.
      for (int x = 0; x < task.pixels; x += tile.pixels) {
        tile.run(task, Least(x, task.pixels - tile.pixels));
      }
    } else {
      const auto run = task.channels < kLanes ? RunAnyTile<true> : RunAnyTile<false>;
      for (int x = 0, count; x < task.pixels; x += count) {
        run(task, x, count = Least(task.pixels - x, kMostPixels));
      }
    }
    WithCurve(task.curve, [&](auto curve) { Activate<decltype(curve)::kValue>(task); });
  }

 private:
  static constexpr int kLanes = sizeof(Wide) / sizeof(float), kMostPixels = 8;

  // Adjacent pixels, whose sums stay in registers and which share their loads.
  struct Tile {
    void (*run)(const FloatDepthwiseTask& task, int x);
    int pixels;
  };

  static Tile ChooseTile(const FloatDepthwiseTask& task) {
    if (task.dilation != 1 || task.stride > 2 || task.channels < kLanes) return {};
    const ptrdiff_t past_end =
        ptrdiff_t{task.pixels - 1} * task.stride + task.taps - task.pad_before - task.width;
    if (task.pad_before > task.taps / 2 || past_end > task.taps / 2) return {};
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)  // Elsewhere each multiply is a call.
    if (task.taps == 3) return (task.stride == 1 ? TileFor<3, 1> : TileFor<3, 2>)(task.pixels);
    if (task.taps == 5) return (task.stride == 1 ? TileFor<5, 1> : TileFor<5, 2>)(task.pixels);
#endif
    return {};
  }

  // The width that wastes least. A narrower one would wait for its multiplies.
  template <int kTaps, int kStride>
  static Tile TileFor(int pixels) {
    constexpr Tile kTiles[] = {{RunTile<kTaps, kStride, 8>, 8},
                               {RunTile<kTaps, kStride, 7>, 7},
                               {RunTile<kTaps, kStride, 5>, 5},
                               {RunTile<kTaps, kStride, 4>, 4}};
    const auto cost = [=](const Tile& tile) {
      return ((pixels - 1) / tile.pixels + 1) * (tile.pixels + 1ll);
    };
    Tile best = {};
    for (const Tile& tile : kTiles) {
      if (tile.pixels <= pixels && (!best.run || cost(tile) < cost(best))) best = tile;
    }
    return best;
  }

  // At most half of the filter lies on padding at either end.
  template <int kTaps, int kStride, int kPixels>
  static void RunTile(const FloatDepthwiseTask& task, int x) {
    constexpr int kColumns = (kPixels - 1) * kStride + kTaps, kHalf = kTaps / 2;
    const int left = x * kStride - task.pad_before, channels = task.channels, rows = task.rows;
    const int first = -left, end = task.width - left;  // The columns inside the image.
    // As integers, addresses may lie outside the image.
    const intptr_t step = channels * intptr_t{sizeof(float)},
                   row_step = task.row_step * sizeof(float);
    const intptr_t input = reinterpret_cast<intptr_t>(task.input) + left * step;
    const ptrdiff_t block_vectors = task.block_vectors, skipped = 1 + task.first_row * kTaps;
    const float low = task.low, high = task.high;
    const bool clamps = low >= -__FLT_MAX__ || high <= __FLT_MAX__;
    float* const output = task.output + ptrdiff_t{x} * channels;
    const Wide* block = reinterpret_cast<const Wide*>(task.weights);
    for (int next = 0; next < channels; next += kLanes, block += block_vectors) {
      const ptrdiff_t channel = Least(next, channels - kLanes);
      Wide sums[kPixels];
      GRAPHPRESS_UNROLL
      for (Wide& sum : sums) sum = block[0];
      const Wide *weights = block + skipped, *const last = weights + rows * kTaps;
      for (intptr_t start = input + channel * sizeof(float); weights != last;
           weights += kTaps, start += row_step) {
        Wide taps[kTaps];
        GRAPHPRESS_UNROLL
        for (int tap = 0; tap < kTaps; ++tap) taps[tap] = weights[tap];
        intptr_t at = start;
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kColumns; ++i) {
          if (i % 3 == 0 && i) at = Reread(at + 3 * step);
          if ((i < kHalf && i < first) || (i >= kColumns - kHalf && i >= end)) continue;
          const Wide values = LoadFloats<Wide>(reinterpret_cast<const float*>(at + i % 3 * step));
          GRAPHPRESS_UNROLL
          for (int pixel = 0; pixel < kPixels; ++pixel) {
            const int tap = i - pixel * kStride;
            if (tap >= 0 && tap < kTaps) sums[pixel] = Fused(values, taps[tap], sums[pixel]);
          }
        }
      }
      if (clamps) {
        GRAPHPRESS_UNROLL
        for (Wide& sum : sums) sum = AtLeast(AtMost(sum, high), low);
      }
      float* to = output + channel;
      GRAPHPRESS_UNROLL
      for (int pixel = 0; pixel < kPixels; ++pixel, to = Reread(to + channels)) {
        const Wide result = sums[pixel];
        memcpy(to, &result, sizeof result);
      }
    }
  }

  // For any filter. Its pixels share only the weights.
  template <bool kHasFewChannels>
  static void RunAnyTile(const FloatDepthwiseTask& task, int x, int pixels) {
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
      const Wide* weight = block + 1 + ptrdiff_t{task.first_row} * task.taps;
      for (ptrdiff_t row = 0; row < task.rows; ++row) {
        const float* line = task.input + row * task.row_step + channel;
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
        Square<Wide>::StoreUpTo(task.output + (x + pixel) * channels + channel,
                                AtLeast(AtMost(sums[pixel], task.high), task.low), count);
      }
    }
  }

  template <Curve kCurve>
  static void Activate(const FloatDepthwiseTask& task) {
    if constexpr (kCurve != Curve::kNone) {
      const auto activated =
          [slope = Filled<Wide>(task.slope), gain = task.gain](Wide x)
              GRAPHPRESS_INLINE_LAMBDA { return CurveAt<kCurve>(x, slope) * gain; };
      float* values = task.output;
      ptrdiff_t count = ptrdiff_t{task.pixels} * task.channels;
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

// A float graph's depthwise convolutions and pools.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_WINDOWS_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_WINDOWS_H_

#include "tools/kernels/simd/float_epilogue.h"

namespace graphpress {
namespace {

template <typename Wide>
class FloatWindows {
 public:
  static void Depthwise(const FloatWindowTask& task) {
    if (task.taps == 9) return DepthwiseInRegisters<9>(task);
    if (task.taps == 6) return DepthwiseInRegisters<6>(task);  // 3x3, at a border.
    Reduce<false>(task, 0, [&](Wide sums, Wide values, int tap, int channel) {
      return MultiplyAdd(values, LoadFloats<Wide>(task.weights[tap] + channel), sums);
    });
  }

  static void MaxPool(const FloatWindowTask& task) {
    Reduce<true>(task, -__builtin_inff(), [](Wide largest, Wide values, int, int) {
      return ((values > largest) | (values != values)) ? values : largest;  // NaN stays NaN.
    });
  }

  static void SumPool(const FloatWindowTask& task, float scale) {
    Reduce<true>(task, 0, [=](Wide sums, Wide values, int, int) {
      return MultiplyAdd(values, Filled<Wide>(scale), sums);
    });
  }

 private:
  static constexpr int kLanes = sizeof(Wide) / sizeof(float);

  // Calls visit(input, channel, write) for each vector of channels of a few pixels: few enough to
  // stay in cache until their last channels. write(next) takes each pixel's result from next().
  template <bool kRoundsTwice, typename Visit>
  static GRAPHPRESS_INLINE void ForEachColumn(const FloatWindowTask& task, Visit visit) {
    constexpr int kPixels = 14;
    for (int pixel = 0; pixel < task.pixels; pixel += kPixels) {
      const int pixels = Least(task.pixels - pixel, kPixels);
      for (int channel = 0; channel < task.channels; channel += kLanes) {
        const FloatEpilogueWriter<Wide, kRoundsTwice> writer(task.epilogue, channel, task.channels);
        visit(task.input + pixel * task.pixel_step + channel, channel,
              [&](auto next) __attribute__((always_inline)) {
                writer.WriteEach(ptrdiff_t{pixel} * task.channels, task.channels, pixels, next);
              });
      }
    }
  }

  template <bool kRoundsTwice, typename Join>
  static GRAPHPRESS_INLINE void Reduce(const FloatWindowTask& task, float start, Join join) {
    const int32_t* const offsets = task.offsets;
    const ptrdiff_t taps = task.taps, step = task.pixel_step;
    ForEachColumn<kRoundsTwice>(task, [&](const float* input, int channel, auto write) {
      write([&]() __attribute__((always_inline)) {
        Wide result = Filled<Wide>(start);
        for (int tap = 0; tap < taps; ++tap) {
          result = join(result, LoadFloats<Wide>(input + offsets[tap]), tap, channel);
        }
        input += step;
        return result;
      });
    });
  }

  template <int kTaps>
  static GRAPHPRESS_NOINLINE void DepthwiseInRegisters(const FloatWindowTask& task) {
    const ptrdiff_t step = task.pixel_step;
    ptrdiff_t offsets[kTaps];
    GRAPHPRESS_UNROLL
    for (int tap = 0; tap < kTaps; ++tap) offsets[tap] = task.offsets[tap];
    ForEachColumn<false>(task, [&](const float* input, int channel, auto write) {
      Wide weights[kTaps];
      GRAPHPRESS_UNROLL
      for (int tap = 0; tap < kTaps; ++tap) {
        weights[tap] = LoadFloats<Wide>(task.weights[tap] + channel);
      }
      write([&]() __attribute__((always_inline)) {
        Wide sums[2];  // Two, to hide the latency.
        GRAPHPRESS_UNROLL
        for (int tap = 0; tap < kTaps; ++tap) {
          const Wide values = LoadFloats<Wide>(input + offsets[tap]);
          sums[tap % 2] =
              tap < 2 ? values * weights[tap] : MultiplyAdd(values, weights[tap], sums[tap % 2]);
        }
        input = Reread(input + step);
        return sums[0] + sums[1];
      });
    });
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_WINDOWS_H_

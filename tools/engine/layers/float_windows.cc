// Float depthwise convolutions and pools. Neither copies its input: taps outside the image are left
// out of the list that a kernel gets.

#include "tools/engine/layers/float_layers.h"

namespace graphpress {
namespace {

class FloatWindows : public FloatLayer {
 public:
  enum Kind { kDepthwise, kMax, kAverage };

  FloatWindows(const Kernels& kernels, const Window& window, Kind kind, SharedConstant filter)
      : FloatLayer(window.channels, kind == kMax),
        kernels_(kernels.floats.layers),
        window_(window),
        kind_(kind),
        owner_(std::move(filter)),
        filter_(owner_ ? static_cast<const float*>(owner_->AlignedData()) : nullptr) {
    for (int x = 0; x < window.x.output; ++x) {
      const TapRange taps = window.x.TapsInside(x);
      if (x == 0 || runs_.back().taps.first != taps.first || runs_.back().taps.end != taps.end) {
        runs_.push_back({x, 0, taps});
      }
      ++runs_.back().pixels;
    }
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    output = {DataType::kFloat, window_.OutputShape(window_.channels)};
    const int64_t taps = window_.MostTapsInside(), width = window_.x.output;
    const int64_t rows = int64_t{window_.batch} * window_.y.output;
    const int pieces = rows < threads ? threads : 1;  // Of each row. A signal has only one row.
    const auto run = [=, &output](const Workers& workers) {
      const FloatEpilogue epilogue = fused_ops_.For(inputs, output);
      const auto some = [&](int64_t index, int64_t end, uint8_t* scratch) {
        const auto weights = reinterpret_cast<const float**>(scratch);
        for (; index < end; ++index) {
          const int piece = index % pieces;
          RunRow(index / pieces, width * piece / pieces, width * (piece + 1) / pieces,
                 inputs[0]->As<float>(), epilogue, weights,
                 reinterpret_cast<int32_t*>(weights + taps));
        }
      };
      ForEachRange(workers, rows * pieces, width * window_.channels * DivideUp(taps, 4) / pieces,
                   some);
    };
    return Overreading({run, uint64_t(taps) * (sizeof(float*) + sizeof(int32_t)),
                        kind_ == kDepthwise ? output.Size() * window_.y.taps * window_.x.taps : 0});
  }

 private:
  // Adjacent outputs of a row with the same taps.
  struct Run {
    int x, pixels;
    TapRange taps;
  };

  void RunRow(int row, int first_x, int end_x, const float* input, const FloatEpilogue& epilogue,
              const float** weights, int32_t* offsets) const {
    const Axis &down = window_.y, &across = window_.x;
    const int channels = window_.channels, top = down.FirstInput(row % down.output);
    const TapRange rows = down.TapsInside(row % down.output);
    const float* image =
        input + ptrdiff_t{row / down.output} * down.input * across.input * channels;
    for (const Run& whole : runs_) {
      const int start = std::max(whole.x, first_x);
      const Run run = {start, std::min(whole.x + whole.pixels, end_x) - start, whole.taps};
      if (run.pixels <= 0) continue;
      int taps = 0;
      for (int y = rows.first; y < rows.end; ++y) {
        for (int x = run.taps.first; x < run.taps.end; ++x, ++taps) {
          const int column = across.FirstInput(run.x) + x * across.dilation;
          offsets[taps] = ((top + y * down.dilation) * across.input + column) * channels;
          if (kind_ == kDepthwise) weights[taps] = &filter_[(y * across.taps + x) * channels];
        }
      }
      const FloatWindowTask task = {
          image,      run.pixels > 1 ? ptrdiff_t{across.stride} * channels : 0,
          run.pixels, channels,
          taps,       offsets,
          weights,    Advance(epilogue, 0, (ptrdiff_t{row} * across.output + run.x) * channels)};
      if (kind_ == kDepthwise) kernels_.depthwise(task);
      if (kind_ == kMax) kernels_.max_pool(task);
      if (kind_ == kAverage) kernels_.sum_pool(task, 1.0f / taps);
    }
  }

  const FloatLayerKernels& kernels_;
  Window window_;
  Kind kind_;
  SharedConstant owner_;
  const float* filter_;
  std::vector<Run> runs_;
};

}  // namespace

std::unique_ptr<FloatLayer> MakeFloatDepthwise(const Kernels& kernels, const Window& window,
                                               SharedConstant filter) {
  return std::make_unique<FloatWindows>(kernels, window, FloatWindows::kDepthwise,
                                        std::move(filter));
}

std::unique_ptr<FloatLayer> MakeFloatPool(const Kernels& kernels, const Window& window,
                                          bool averages) {
  return std::make_unique<FloatWindows>(
      kernels, window, averages ? FloatWindows::kAverage : FloatWindows::kMax, nullptr);
}

}  // namespace graphpress

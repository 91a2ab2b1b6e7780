// A float convolution as a matrix product, in the same blocks and panels as an 8-bit one.

#include <utility>

#include "tools/engine/layers/gather.h"
#include "tools/engine/layers/tiling.h"
#include "tools/runtime/float_layers.h"

namespace graphpress {
namespace {

constexpr int kLeastBlockRows = 48;

class FloatConvolution : public FinishedLayer {
 public:
  FloatConvolution(const Kernels& kernels, const Window& window, const Tensor& filter,
                   const Shape& result)
      : FinishedLayer(result.back(), false),
        kernels_(kernels.floats.layers),
        window_(window),
        result_(result),
        outputs_(result.back()),
        depth_(filter.Size() / outputs_),
        group_inputs_(filter.shape[2]),
        groups_(window.channels / group_inputs_) {
    window_.channels = ElementCount({window.channels, sizeof(float)});  // To gather them as bytes.
    Pack(filter.As<char>());
  }

  Step Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    output = {DataType::kFloat, result_};
    if (output.Size() == 0) return {};
    const int64_t multiply_adds = output.Size() * depth_;
    const float cycles = static_cast<float>(multiply_adds) / kernels_.lanes;
    Tiling tiling({output.Size() / outputs_, (Stride() + outputs_) * int64_t{sizeof(float)},
                   static_cast<int>(panels_.size()), weight_bytes_, cycles, kLeastBlockRows,
                   kernels_.tile_rows},
                  threads);
    const int64_t gathered = window_.IsPointwise() ? 0 : tiling.max_rows() * Stride();
    const auto run = [this, inputs, tiling, &output](const Workers& workers) mutable {
      const FloatFinish finish = finishing_.For(inputs, output);
      tiling.ForEach(workers, [&](const Tiling::Task& task, int& group, uint8_t* scratch) {
        RunTask(task, inputs[0]->As<float>(), finish, group, scratch);
      });
    };
    return {run, Tiling::ScratchBytes(Addressable(gathered * sizeof(float))), multiply_adds};
  }

 private:
  struct PlacedPanel {
    int group, first_channel, channels;
    const float* weights;
  };

  void Pack(const char* filter) {
    const int group_outputs = outputs_ / groups_;
    weight_bytes_ = RoundUp(group_outputs, kernels_.lanes) * groups_ * depth_ * sizeof(float);
    weights_ = Buffer(weight_bytes_);
    std::memset(weights_.data(), 0, weight_bytes_);
    float* packed = weights_.data<float>();
    for (int first = 0, channels; first < outputs_; first += channels) {
      channels = std::min(kernels_.panel_channels, group_outputs - first % group_outputs);
      panels_.push_back({first / group_outputs, first, channels, packed});
      for (int64_t i = 0; i < depth_; ++i, packed += RoundUp(channels, kernels_.lanes)) {
        std::memcpy(packed, filter + (i * outputs_ + first) * sizeof(float),
                    channels * sizeof(float));
      }
    }
  }

  // Between rows of the product. An odd count of lines spreads them over the cache's sets.
  int64_t Stride() const {
    constexpr int kLine = kCacheLineBytes / sizeof(float);
    return window_.IsPointwise() ? group_inputs_ * groups_
                                 : RoundUp(depth_ + DivideUp(kCopyOverrunBytes, 4), kLine) | kLine;
  }

  // The outputs [first, end) along an axis whose windows need no padding.
  static std::pair<int, int> Inside(const Axis& axis) {
    const int64_t room = int64_t{axis.input} + axis.pad_before - axis.Extent(1);
    return {DivideUp(axis.pad_before, axis.stride), room < 0 ? 0 : room / axis.stride + 1};
  }

  FloatRows Gathered(const float* input, int64_t pixel, int count, uint8_t* scratch) const {
    constexpr ptrdiff_t kBytes = sizeof(float);
    const ptrdiff_t stride = Stride();
    GatherWindows(window_, reinterpret_cast<const uint8_t*>(input), group_inputs_ * kBytes, pixel,
                  count, 0, {scratch, stride * kBytes, window_.x.taps * group_inputs_ * kBytes});
    return {reinterpret_cast<const float*>(scratch), stride, count, depth_};
  }

  void Multiply(const FloatRows& rows, int64_t pixel, const PlacedPanel& panel,
                const FloatFinish& finish) const {
    const int channel = panel.first_channel;
    kernels_.product({rows, panel.weights, panel.channels,
                      Advance(finish, channel, pixel * outputs_ + channel), outputs_});
  }

  void RunTask(const Tiling::Task& task, const float* input, const FloatFinish& finish,
               int& gathered_group, uint8_t* scratch) const {
    const auto [left, right] = Inside(window_.x);
    if (!window_.IsPointwise() && groups_ == 1 && window_.x.dilation == 1 &&
        right - left >= kLeastBlockRows) {
      return RunInPlace(task, input, finish, scratch);
    }
    const ptrdiff_t stride = Stride();
    FloatRows rows = {reinterpret_cast<const float*>(scratch), stride, task.rows, depth_};
    for (int i = task.first_panel; i < task.end_panel; ++i) {
      const PlacedPanel& panel = panels_[i];
      const float* group = input + panel.group * group_inputs_;
      if (window_.IsPointwise()) {
        rows.data = group + task.first_row * stride;
      } else if (std::exchange(gathered_group, panel.group) != panel.group) {
        rows = Gathered(group, task.first_row, task.rows, scratch);
      }
      Multiply(rows, task.first_row, panel, finish);
    }
  }

  // A wide image has enough windows in a row to repay the weights, so only its border is gathered.
  void RunInPlace(const Tiling::Task& task, const float* input, const FloatFinish& finish,
                  uint8_t* scratch) const {
    const Axis &down = window_.y, &across = window_.x;
    const auto [top, bottom] = Inside(down);
    const auto [left, right] = Inside(across);
    const ptrdiff_t channels = group_inputs_, pitch = across.input * channels;
    for (int pixel = task.first_row, end = pixel + task.rows; pixel < end;) {
      const int x = pixel % across.output, row = pixel / across.output, y = row % down.output;
      const bool row_is_inside = y >= top && y < bottom;
      const int stop = !row_is_inside || x >= right ? across.output : x < left ? left : right;
      const int count = std::min(stop - x, end - pixel);
      const ptrdiff_t line = ptrdiff_t{row / down.output} * down.input + down.FirstInput(y);
      const FloatRows rows = row_is_inside && x >= left && x < right
                                 ? FloatRows{input + line * pitch + across.FirstInput(x) * channels,
                                             across.stride * channels,
                                             count,
                                             across.taps * group_inputs_,
                                             down.taps,
                                             down.dilation * pitch}
                                 : Gathered(input, pixel, count, scratch);
      for (int i = task.first_panel; i < task.end_panel; ++i) {
        Multiply(rows, pixel, panels_[i], finish);
      }
      pixel += count;
    }
  }

  const FloatLayerKernels& kernels_;
  Window window_;
  Shape result_;
  int outputs_, depth_, group_inputs_, groups_;
  int64_t weight_bytes_;
  Buffer weights_;
  std::vector<PlacedPanel> panels_;
};

}  // namespace

std::unique_ptr<FinishedLayer> MakeFloatConvolution(const Kernels& kernels, const Window& window,
                                                    const Tensor& filter, const Shape& result) {
  return std::make_unique<FloatConvolution>(kernels, window, filter, result);
}

}  // namespace graphpress

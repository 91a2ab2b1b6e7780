// A float convolution as a matrix product, in the same blocks and panels as an 8-bit one.

#include <utility>

#include "tools/engine/layers/float_layers.h"
#include "tools/engine/layers/gather.h"
#include "tools/engine/layers/tiling.h"

namespace graphpress {
namespace {

constexpr int kLeastFloatRows = 48;

class FloatConvolution : public FloatLayer {
 public:
  FloatConvolution(const Kernels& kernels, const Window& window, const FloatFilter& filter,
                   const Shape& result)
      : FloatLayer(result.back(), false),
        kernels_(kernels.floats.layers),
        window_(window),
        result_(result),
        outputs_(result.back()),
        depth_(filter.values->tensor().Size() / outputs_),
        group_inputs_(filter.shape[2]),
        groups_(window.channels / group_inputs_),
        weights_(filter.values) {
    window_.channels = ElementCount({window.channels, sizeof(float)});  // To gather them as bytes.
    PlacePanels(filter.is_transposed);
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    output = {DataType::kFloat, result_};
    if (output.Size() == 0) return {};
    const int64_t multiply_adds = output.Size() * depth_;
    const float cycles = static_cast<float>(multiply_adds) / kernels_.lanes;
    Tiling tiling({output.Size() / outputs_, (Stride() + outputs_) * int64_t{sizeof(float)},
                   static_cast<int>(panels_.size()), weight_bytes_, cycles, kLeastFloatRows,
                   kernels_.tile_rows},
                  threads);
    const int64_t gathered = window_.IsPointwise() ? 0 : tiling.max_rows() * Stride();
    const auto run = [this, inputs, tiling, &output](const Workers& workers) mutable {
      const FloatEpilogue epilogue = fused_ops_.For(inputs, output);
      tiling.ForEach(workers, [&](const Tiling::Task& task, int& group, uint8_t* scratch) {
        RunTask(task, inputs[0]->As<float>(), epilogue, group, scratch);
      });
    };
    return Overreading(
        {run, Tiling::ScratchBytes(Addressable(gathered * sizeof(float))), multiply_adds});
  }

 private:
  struct PlacedPanel {
    int group, first_channel, channels;
    const float* weights;
  };

  void PlacePanels(bool is_transposed) {
    const int group_outputs = outputs_ / groups_;
    weight_bytes_ = RoundUp(group_outputs, kernels_.lanes) * groups_ * depth_ * sizeof(float);
    for (int first = 0, channels; first < outputs_; first += channels) {
      channels = std::min(kernels_.panel_channels, group_outputs - first % group_outputs);
      panels_.push_back({first / group_outputs, first, channels, nullptr});
    }
    const Buffer& packed = weights_->Packed(
        is_transposed ? WeightFormat::kFloatPanelsOfTranspose : WeightFormat::kFloatPanels,
        {outputs_, groups_, kernels_.lanes, kernels_.panel_channels},
        [&] { return Pack(is_transposed); });
    const float* next = packed.data<float>();
    for (PlacedPanel& panel : panels_) {
      panel.weights = std::exchange(next, next + depth_ * RoundUp(panel.channels, kernels_.lanes));
    }
  }

  Buffer Pack(bool is_transposed) const {
    Buffer buffer(weight_bytes_);
    std::memset(buffer.data(), 0, weight_bytes_);
    float* packed = buffer.data<float>();
    const auto copy = [&](int64_t from, int count, float* to) {
      std::memcpy(to, weights_->tensor().As<char>() + from * sizeof(float), count * sizeof(float));
    };
    for (const PlacedPanel& panel : panels_) {
      const int64_t first = panel.first_channel;
      for (int64_t i = 0; i < depth_; ++i, packed += RoundUp(panel.channels, kernels_.lanes)) {
        if (!is_transposed) copy(i * outputs_ + first, panel.channels, packed);
        for (int c = 0; is_transposed && c < panel.channels; ++c) {
          copy((first + c) * depth_ + i, 1, packed + c);
        }
      }
    }
    return buffer;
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
                const FloatEpilogue& epilogue) const {
    const int channel = panel.first_channel;
    kernels_.product({rows, panel.weights, panel.channels,
                      Advance(epilogue, channel, pixel * outputs_ + channel), outputs_});
  }

  void RunTask(const Tiling::Task& task, const float* input, const FloatEpilogue& epilogue,
               int& gathered_group, uint8_t* scratch) const {
    const auto [left, right] = Inside(window_.x);
    if (!window_.IsPointwise() && groups_ == 1 && window_.x.dilation == 1 &&
        right - left >= kLeastFloatRows) {
      return RunInPlace(task, input, epilogue, scratch);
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
      Multiply(rows, task.first_row, panel, epilogue);
    }
  }

  // A wide image has enough windows in a row to repay the weights, so only its border is gathered.
  void RunInPlace(const Tiling::Task& task, const float* input, const FloatEpilogue& epilogue,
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
        Multiply(rows, pixel, panels_[i], epilogue);
      }
      pixel += count;
    }
  }

  const FloatLayerKernels& kernels_;
  Window window_;
  Shape result_;
  int outputs_, depth_, group_inputs_, groups_;
  SharedConstant weights_;
  int64_t weight_bytes_;
  std::vector<PlacedPanel> panels_;
};

}  // namespace

std::unique_ptr<FloatLayer> MakeFloatConvolution(const Kernels& kernels, const Window& window,
                                                 const FloatFilter& filter, const Shape& result) {
  return std::make_unique<FloatConvolution>(kernels, window, filter, result);
}

}  // namespace graphpress

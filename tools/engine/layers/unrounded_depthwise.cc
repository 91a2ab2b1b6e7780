// A depthwise layer that rounds nothing: it reads floats, and writes floats.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/weighted.h"

namespace graphpress {
namespace {

class UnroundedDepthwise : public Layer {
 public:
  UnroundedDepthwise(const LayerSource& source, const Shape& filter)
      : kernels_(source.kernels.floats),
        window_(source.node, filter[0], filter[1]),
        channels_(filter[2]),
        taps_(filter[0] * filter[1]),
        format_(source.node, Activations::kAll) {
    Require(format_.slopes().size() == 1 && format_.gains().size() == 1,
            "it takes one slope and one gain for all channels");
    Pack(CopyValues<int16_t>(*source.constants[0]),
         PerChannel(*source.constants[1], channels_, "filter_scales"),
         PerChannel(*source.constants[2], channels_, "bias"));
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    return PrepareWith(window_, inputs, output, threads);
  }

  std::optional<SlidingFilter> AsSlidingFilter(const Inputs& inputs) const override {
    const float vectors = float(channels_) / kernels_.layers.lanes;
    return SlidingFilter{window_.Over(inputs[0]->shape), true, WeightBytes(),
                         vectors * (taps_ / 2 + kEpilogueCyclesPerVector),
                         [this](const Window& window, const Inputs& band, Tensor& output) {
                           return PrepareWith(window, band, output, 1);
                         }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }
  int64_t WeightBytes() const override { return (taps_ + 1) * channels_ * sizeof(float); }

 private:
  static constexpr int kRowsAtOnce = 32;

  Execution PrepareWith(const Window& filter_window, const Inputs& inputs, Tensor& output,
                        int threads) const {
    CheckInputs(inputs, {Role::kFloats});
    const Tensor& input = *inputs[0];
    const Window window = filter_window.Over(input.shape);
    Require(window.channels == channels_, "the filter takes ", channels_,
            " channels, but the input has shape ", input.shape);
    output = {DataType::kFloat, window.OutputShape(channels_)};
    if (!output.Size()) return {};
    // Equal shares leave each thread the rows that the last layer gave it.
    const int64_t rows = int64_t{window.batch} * window.y.output;
    const int64_t work = output.Size() * DivideUp(window.MostTapsInside() + 1, 8);
    int64_t tasks = std::min(DivideUp(work, kElementsPerTask), rows);
    if (threads == 1) tasks = 1;
    if (tasks > threads) tasks = tasks / threads * threads;
    const auto row_sums = std::make_shared<const Tensor*>();
    const auto run = [=, &input, &output](const Workers& workers) {
      workers.ForEach(tasks, [&](int task, uint8_t*) {
        const int64_t end = rows * (task + 1) / tasks;
        for (int64_t row = rows * task / tasks; row < end; row += kRowsAtOnce) {
          RunRows(window, input.As<float>(), row, std::min<int64_t>(end - row, kRowsAtOnce), output,
                  *row_sums);
        }
      });
    };
    Execution execution = {run, 0, output.Size() * taps_};
    execution.give_row_sums = [=](Tensor& sums) {
      sums = {DataType::kFloat, {window.batch, window.y.output, 1, channels_}};
      *row_sums = &sums;
    };
    return execution;
  }

  // As FloatDepthwiseTask::weights.
  void Pack(const std::vector<int16_t>& codes, const std::vector<float>& scales,
            const std::vector<float>& bias) {
    const int64_t lanes = kernels_.layers.lanes, count = std::min(channels_, lanes);
    const uint64_t floats = RoundUp(channels_, lanes) * (taps_ + 1);
    weights_ = Buffer(floats * sizeof(float));
    float* to = weights_.data<float>();
    std::fill_n(to, floats, 0);
    for (int64_t next = 0; next < channels_; next += lanes) {
      const int64_t first = std::min(next, channels_ - count);
      std::copy_n(&bias[first], count, to), to += lanes;
      for (int64_t tap = 0; tap < taps_; ++tap, to += lanes) {
        for (int64_t i = 0; i < count; ++i) {
          to[i] = codes[tap * channels_ + first + i] * scales[first + i];
        }
      }
    }
  }

  // `first` counts through all images.
  void RunRows(const Window& window, const float* input, int64_t first, int count,
               const Tensor& output, const Tensor* row_sums) const {
    const Axis &down = window.y, &across = window.x;
    const ptrdiff_t pitch = across.input * channels_;
    FloatDepthwiseRow rows[kRowsAtOnce];
    for (int64_t i = 0, image = first / down.output, y = first % down.output; i < count; ++i) {
      const TapRange taps = down.TapsInside(y);
      const int64_t line =
          image * down.input + down.FirstInput(y) + int64_t{taps.first} * down.dilation;
      const int lines = taps.end - taps.first;
      rows[i] = {lines ? input + line * pitch : input, taps.first, lines};
      if (++y == down.output) y = 0, ++image;
    }
    const Output results = format_.For(output, {1, 0});
    kernels_.depthwise({rows, count, down.dilation < down.input ? down.dilation * pitch : 0,
                        across.input, int(channels_), across.taps, across.stride, across.dilation,
                        across.pad_before, weights_.data<float>(), ptrdiff_t(taps_ + 1),
                        format_.curve(), format_.slopes()[0], format_.gains()[0], results.low,
                        results.high, across.output,
                        output.As<float>() + first * across.output * channels_,
                        row_sums ? row_sums->As<float>() + first * channels_ : nullptr});
  }

  const FloatKernels& kernels_;
  Window window_;
  int64_t channels_, taps_;
  OutputFormat format_;
  Buffer weights_;
};

}  // namespace

std::unique_ptr<Layer> MakeUnroundedDepthwise(const LayerSource& source) {
  const Shape& shape = CheckFilter(source, 4, DataType::kInt16).shape;
  Require(shape[3] == 1, "the filter must have one output for each channel, not ", shape[3]);
  return std::make_unique<UnroundedDepthwise>(source, shape);
}

}  // namespace graphpress

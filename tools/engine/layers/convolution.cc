// Convolution and matrix product: their checks, and their packed weights.

#include <mutex>
#include <optional>

#include "tools/engine/layers/convolution_executions.h"
#include "tools/engine/layers/filter_layouts.h"
#include "tools/engine/layers/layers.h"

namespace graphpress {
namespace {

constexpr float kRowCyclesPerVector = 5;  // To find a row's scale, and round it.

class Convolution : public Layer {
 public:
  // The filter is [height, width, inputs of a group, outputs].
  Convolution(const LayerSource& source, const Shape& filter_shape, const Window& window,
              int groups)
      : kernels_(source.kernels),
        window_(window),
        groups_(JoinedGroups(groups, filter_shape[3], kernels_.gemm_tile.lanes)),
        channels_(ElementCount({filter_shape[2], groups})),
        outputs_(filter_shape[3]),
        constants_(source, outputs_),
        weight_count_(ElementCount(filter_shape)),
        pairing_(ChoosePairing(source, filter_shape, groups, constants_.scales_rows)),
        filter_(
            PackFilter(source, filter_shape, groups, groups_, !constants_.scales_rows, pairing_)),
        joined_pixels_(constants_.scales_rows
                           ? 1
                           : JoinedPixels(filter_shape, window, groups, kernels_.gemm_tile.lanes)) {
    if (joined_pixels_ > 1)
      joined_filter_ = PackJoinedPixels(source, filter_shape, window.x.stride, joined_pixels_);
    if (constants_.scales_rows)
      row_quantizer_.emplace(source, channels_, pairing_ ? pairing_->order : Table<uint8_t>());
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    return PrepareWith(window_, inputs, output, threads);
  }

  std::optional<SlidingFilter> AsSlidingFilter(const Inputs& inputs) const override {
    // Floats that become codes must be checked against their bounds first.
    if (row_quantizer_ && !constants_.format.GivesFloats()) return {};
    const float rounding =
        row_quantizer_ ? channels_ * kRowCyclesPerVector / kernels_.gemm_tile.lanes : 0;
    return SlidingFilter{window_.Over(inputs[0]->shape), false, filter_.bytes(),
                         PixelCycles(kernels_, filter_, outputs_) + rounding,
                         [this](const Window& window, const Inputs& band, Tensor& output) {
                           return PrepareWith(window, band, output, 1);
                         }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }
  int64_t WeightBytes() const override { return filter_.bytes(); }

 protected:
  virtual Shape OutputShape(const Window& window, const Shape& input) const {
    return window.Over(input).OutputShape(outputs_);
  }
  int outputs() const { return outputs_; }

 private:
  Execution PrepareWith(const Window& filter_window, const Inputs& inputs, Tensor& output,
                        int threads) const {
    const Shape& shape = inputs[0]->shape;
    Require(!shape.empty() && shape.back() == channels_, "the filter takes ", channels_,
            " channels, but the input has shape ", shape);
    output = {constants_.format.TypeOf(output), OutputShape(filter_window, shape)};
    EpilogueCache epilogue(constants_, inputs, output);
    if (output.Size() == 0) return {};
    // Where each output pixel needs just its own input pixel, the whole batch is one long row.
    Window window = filter_window.Over(
        filter_window.IsPointwise() ? Shape{1, 1, output.Size() / outputs_, channels_} : shape);
    const int pixels = window.x.output % joined_pixels_ ? 1 : joined_pixels_;
    if (filter_window.IsPointwise()) {
      window = filter_window.Over({1, 1, window.x.output / pixels, channels_ * pixels});
    } else {
      window.x.taps += (pixels - 1) * window.x.stride;
      window.x.stride *= pixels, window.x.output /= pixels;
    }
    ConvolutionJob job = {kernels_,
                          pixels > 1 ? *joined_filter_ : filter_,
                          window,
                          groups_,
                          pixels * outputs_,
                          *inputs[0],
                          std::move(epilogue),
                          threads,
                          row_quantizer_ ? &*row_quantizer_ : nullptr};
    if (pixels == 1 && AllowsWinograd())
      job.winograd_filter = [this]() -> auto& { return TransformedFilter(); };
    if (pixels == 1 && pairing_) job.paired_filter = [this]() -> auto& { return Paired(); };
    Execution execution = ChooseExecution(std::move(job));
    execution.multiply_adds = output.Size() / outputs_ * weight_count_;
    return execution;
  }

  const WinogradFilter& TransformedFilter() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!winograd_filter_) winograd_filter_.emplace(filter_, channels_, kernels_);
    return *winograd_filter_;
  }

  const PairedFilter& Paired() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!paired_filter_)
      paired_filter_.emplace(filter_, kernels_.gemm_tile.lanes, pairing_->zero_point);
    return *paired_filter_;
  }

  bool AllowsWinograd() const {
    const auto is_plain = [](const Axis& axis) {
      return axis.taps == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    return kernels_.rates.words > 0 && groups_ == 1 && is_plain(window_.y) && is_plain(window_.x) &&
           constants_.largest_sum <= WinogradFilter::kLargestSum;
  }

  const Kernels& kernels_;
  Window window_;
  int groups_, channels_, outputs_;
  ChannelConstants constants_;
  int64_t weight_count_;
  std::optional<Pairing> pairing_;
  PackedFilter filter_;
  int joined_pixels_;
  std::optional<PackedFilter> joined_filter_;  // For rows that are a multiple of those pixels.
  std::optional<RowQuantizer> row_quantizer_;
  mutable std::mutex mutex_;
  // These are made for the first shape that gains.
  mutable std::optional<WinogradFilter> winograd_filter_;
  mutable std::optional<PairedFilter> paired_filter_;
};

class MatMul : public Convolution {
 public:
  MatMul(const LayerSource& source, const Shape& matrix)
      : Convolution(source, {1, 1, matrix[0], matrix[1]}, Window(), 1) {}

  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    return AxesBehindRows(inputs, rank, axis);
  }

 private:
  Shape OutputShape(const Window&, const Shape& input) const override {
    Shape shape = input;
    shape.back() = outputs();
    return shape;
  }
};

}  // namespace

std::unique_ptr<Layer> MakeConvolution(const LayerSource& source) {
  const Shape& shape = CheckFilter(source, 4).shape;
  const int64_t groups = source.node.Int("groups");
  Require(groups > 0 && shape[3] % groups == 0, "the filter's ", shape[3],
          " outputs do not divide into ", groups, " groups");
  if (groups > 1 && shape[3] / groups == shape[2]) {
    if (std::unique_ptr<Layer> layer = MakeNarrowGroups(source)) return layer;
  }
  return std::make_unique<Convolution>(source, shape, Window(source.node, shape[0], shape[1]),
                                       groups);
}

std::unique_ptr<Layer> MakeMatMul(const LayerSource& source) {
  return std::make_unique<MatMul>(source, CheckFilter(source, 2).shape);
}

}  // namespace graphpress

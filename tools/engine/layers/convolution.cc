// Convolution and matrix product: their checks, and their packed weights.

#include <mutex>
#include <optional>

#include "tools/engine/layers/convolution_executions.h"
#include "tools/engine/layers/layers.h"
#include "tools/kernels/sparse_kernels.h"

namespace graphpress {
namespace {

// Groups too narrow to fill a vector are joined, with zero weights between them: that costs no more
// multiplies, and gathers wider pieces. Returns how many groups that leaves.
int JoinedGroups(int groups, int outputs, int lanes) {
  int joined = std::clamp(lanes / (outputs / groups), 1, groups);
  while (groups % joined) --joined;
  return groups / joined;
}

// A zero point of 0 is the mark of a ReLU, which leaves many zeros.
bool FollowsRelu(const LayerSource& source) {
  const Tensor* quantization = source.input_quantization;
  return quantization && quantization->type == DataType::kFloat &&
         quantization->shape == Shape{2} && CopyValues<float>(*quantization)[1] == 0;
}

WeightFormat FormatFor(const LayerSource& source, const Shape& shape, int groups) {
  // Many outputs must repay listing the inputs, and many channels must fill the vectors that do it.
  constexpr int64_t kLeastOutputs = 96, kLeastChannels = 32, kLeastWeights = 32768;
  const int64_t inputs = shape[0] * RoundUp(shape[1] * shape[2], kStepBytes);
  const bool can_list = source.kernels.list_inputs && source.node.op != "Int8RowMatMul" &&
                        groups == 1 && inputs <= kMostListedInputs &&
                        shape[0] * shape[1] <= kMostListedTaps;
  const bool skips = can_list && FollowsRelu(source) && shape[3] >= kLeastOutputs &&
                     shape[2] >= kLeastChannels && inputs * shape[3] >= kLeastWeights;
  return skips ? WeightFormat::kInt8Rows : WeightFormat::kInt8Panels;
}

PackedFilter Pack(const LayerSource& source, const Shape& shape, int groups, int joined_groups) {
  const int8_t* weights = source.constants[0]->As<int8_t>();
  const int64_t inputs = shape[2], outputs = shape[3], joined = groups / joined_groups;
  Table<int8_t> widened(joined > 1 ? ElementCount({ElementCount(shape), joined}) : 0);
  for (int64_t i = 0; i < static_cast<int64_t>(widened.size()) / joined; ++i) {
    const int64_t output = i % outputs, input = i / outputs % inputs, tap = i / outputs / inputs;
    const int64_t place = output / (outputs / groups) % joined;
    widened[((tap * joined + place) * inputs + input) * outputs + output] = weights[i];
  }
  return PackedFilter(joined > 1 ? widened.data() : weights, shape[0], shape[1] * inputs * joined,
                      outputs, joined_groups, source.kernels, FormatFor(source, shape, groups));
}

// A layer with few outputs would leave most lanes idle. It then computes several adjacent pixels as
// one, whose window is as wide as theirs together. Returns how many.
int JoinedPixels(const Shape& shape, const Window& window, int groups, int lanes) {
  constexpr int kMostPixels = 4;
  // An odd shift would part the pairs of weights whose sum quantize_graph has limited.
  const bool gains = groups == 1 && window.x.dilation == 1 && window.x.taps > window.x.stride &&
                     window.x.stride * shape[2] % 2 == 0;
  int pixels = 1;
  while (gains && pixels < kMostPixels &&
         2 * pixels * shape[3] <= std::min(lanes, kMostJoinedOutputs))
    pixels *= 2;
  return pixels;
}

PackedFilter PackJoined(const LayerSource& source, const Shape& shape, int stride, int pixels) {
  const int64_t inputs = shape[2], outputs = shape[3], length = shape[1] * inputs;
  const int64_t joined_length = length + (pixels - 1) * stride * inputs;
  Table<int8_t> joined(ElementCount({shape[0], joined_length, pixels, outputs}));
  const int8_t* weights = source.constants[0]->As<int8_t>();
  for (int64_t i = 0; i < shape[0] * length; ++i, weights += outputs) {
    for (int pixel = 0; pixel < pixels; ++pixel) {
      const int64_t input = i / length * joined_length + i % length + pixel * stride * inputs;
      std::copy_n(weights, outputs, &joined[(input * pixels + pixel) * outputs]);
    }
  }
  return PackedFilter(joined.data(), shape[0], joined_length, pixels * outputs, 1, source.kernels,
                      WeightFormat::kInt8Panels);
}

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
        filter_(Pack(source, filter_shape, groups, groups_)),
        joined_pixels_(JoinedPixels(filter_shape, window, groups, kernels_.gemm_tile.lanes)) {
    if (joined_pixels_ > 1)
      joined_filter_ = PackJoined(source, filter_shape, window.x.stride, joined_pixels_);
    if (constants_.scales_rows) row_quantizer_.emplace(source, channels_);
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    const Shape& shape = inputs[0]->shape;
    Require(!shape.empty() && shape.back() == channels_, "the filter takes ", channels_,
            " channels, but the input has shape ", shape);
    output = {constants_.format.TypeOf(output), OutputShape(shape)};
    EpilogueCache epilogue(constants_, inputs, output);
    if (output.Size() == 0) return {};
    // Where each output pixel needs just its own input pixel, the whole batch is one long row.
    Window window = window_.Over(
        window_.IsPointwise() ? Shape{1, 1, output.Size() / outputs_, channels_} : shape);
    const int pixels = window.x.output % joined_pixels_ ? 1 : joined_pixels_;
    window.x.taps += (pixels - 1) * window.x.stride;
    window.x.stride *= pixels, window.x.output /= pixels;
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
    Execution execution = ChooseExecution(std::move(job));
    execution.multiply_adds = output.Size() / outputs_ * weight_count_;
    return execution;
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }
  int64_t WeightBytes() const override { return filter_.bytes(); }

 protected:
  virtual Shape OutputShape(const Shape& input) const {
    return window_.Over(input).OutputShape(outputs_);
  }
  int outputs() const { return outputs_; }

 private:
  const WinogradFilter& TransformedFilter() const {
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!winograd_filter_) winograd_filter_.emplace(filter_, channels_, kernels_.gemm_tile);
    return *winograd_filter_;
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
  PackedFilter filter_;
  int joined_pixels_;
  std::optional<PackedFilter> joined_filter_;  // For rows that are a multiple of those pixels.
  std::optional<RowQuantizer> row_quantizer_;
  mutable std::mutex mutex_;
  mutable std::optional<WinogradFilter> winograd_filter_;  // Made for the first shape that gains.
};

class MatMul : public Convolution {
 public:
  MatMul(const LayerSource& source, const Shape& matrix)
      : Convolution(source, {1, 1, matrix[0], matrix[1]}, Window(), 1) {}

  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    return AxesBehindRows(inputs, rank, axis);
  }

 private:
  Shape OutputShape(const Shape& input) const override {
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
  return std::make_unique<Convolution>(source, shape, Window(source.node, shape[0], shape[1]),
                                       groups);
}

std::unique_ptr<Layer> MakeMatMul(const LayerSource& source) {
  return std::make_unique<MatMul>(source, CheckFilter(source, 2).shape);
}

}  // namespace graphpress

// Depthwise convolution, with each output row as one flat array.
//
// Vectors run across pixels, so no channel count wastes lanes. For that, every tap must be at a
// fixed distance from its output. Where the input is not like that, a strip of it is copied:
// padded, with channels repeated by the multiplier, and with columns sorted by their phase in the
// stride. A convolution with narrow groups runs the same way.

#include "tools/engine/layers/depthwise_3x3_execution.h"
#include "tools/engine/layers/gather.h"
#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/strips.h"
#include "tools/engine/layers/weighted.h"
#include "tools/kernels/packing.h"

namespace graphpress {
namespace {

// Rows a multiple of this apart crowd into a few of the cache's sets.
constexpr int kCrowdingPitch = 1024;

struct DepthwiseFilter {
  Table<int32_t> weights;
  int group_size;  // The inputs that an output reads of each pixel.
};

class DepthwiseExecution {
 public:
  DepthwiseExecution(const Kernels& kernels, const DepthwiseFilter& filter, const Window& window,
                     int outputs, const Tensor& input, EpilogueCache epilogue, int threads)
      : kernels_(kernels),
        filter_(filter),
        window_(window),
        outputs_(outputs),
        input_(input),
        epilogue_(std::move(epilogue)),
        strips_(window, outputs, threads, kCopiedStrips),
        // Between whole vectors, the kernel can skip what a stride leaves out.
        x_step_(outputs % OutputsAtOnce() ? window.x.stride : 1),
        phases_(std::min<int64_t>(x_step_, window.x.Extent(1))),
        // An odd count of lines spreads a column over the cache's sets.
        pitch_(RoundUp(
                   ElementCount({PhaseColumns(strips_.max_columns()), outputs}) + kCopyOverrunBytes,
                   kCacheLineBytes) |
               kCacheLineBytes),
        phase_bytes_(ElementCount({window.y.Extent(strips_.max_rows()), pitch_})),
        scratch_bytes_(ElementCount({phases_, phase_bytes_})) {
    for (int x = 0; x < window.x.taps; ++x) {
      const int column = x * window.x.dilation;
      column_offsets_.push_back(column % x_step_ * phase_bytes_ + column / x_step_ * outputs);
    }
  }

  size_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const Workers& workers) {
    const Epilogue epilogue = epilogue_.Current();
    workers.ForEach(strips_.count(),
                    [&](int task, uint8_t* patch) { RunStrip(strips_[task], epilogue, patch); });
  }

 private:
  int OutputsAtOnce() const {
    return kernels_.gemm_tile.lanes * (filter_.group_size > 1 ? kStepBytes : 1);
  }

  int64_t PhaseColumns(int output_columns) const {
    return DivideUp(window_.x.Extent(output_columns), x_step_);
  }

  // Returns the rows that the strip reads, in the input or else copied to `patch`.
  Rows Locate(const Strip& strip, uint8_t* patch) const {
    const Axis &y = window_.y, &x = window_.x;
    PatchArea area = {strip.image,
                      y.FirstInput(strip.y),
                      static_cast<int>(y.Extent(strip.rows)),
                      x.FirstInput(strip.x),
                      static_cast<int>(PhaseColumns(strip.columns)),
                      x_step_,
                      outputs_ / window_.channels};
    const ptrdiff_t input_pitch = ptrdiff_t{x.input} * window_.channels;
    const bool is_inside = area.y >= 0 && area.y + area.rows <= y.input && area.x >= 0 &&
                           area.x + area.columns <= x.input;
    if (is_inside && x_step_ == 1 && area.repeats == 1 && input_pitch % kCrowdingPitch) {
      const ptrdiff_t row = ptrdiff_t{strip.image} * y.input + area.y;
      return {input_.As<uint8_t>() + row * input_pitch + area.x * window_.channels, input_pitch,
              area.rows};
    }
    for (int phase = 0; phase < phases_; ++phase, ++area.x) {
      CopyPatch(window_, input_.As<uint8_t>(), area, epilogue_.input_zero_point(),
                patch + phase * phase_bytes_, pitch_);
    }
    return {patch, static_cast<ptrdiff_t>(pitch_), area.rows};
  }

  void RunStrip(const Strip& strip, const Epilogue& epilogue, uint8_t* patch) const {
    const Axis &y = window_.y, &x = window_.x;
    const Rows input = Locate(strip, patch);
    const ptrdiff_t pixel = (ptrdiff_t{strip.image} * y.output + strip.y) * x.output + strip.x;
    const auto kernel = filter_.group_size > 1 ? kernels_.narrow_groups : kernels_.depthwise;
    kernel({input.data, input.stride, ptrdiff_t{x.stride / x_step_ - 1} * outputs_, strip.rows,
            strip.columns * outputs_, y.taps, y.stride, y.dilation, x.taps, column_offsets_.data(),
            outputs_, filter_.weights.data(), Advance(epilogue, 0, pixel * outputs_),
            ptrdiff_t{x.output} * outputs_, filter_.group_size / kStepBytes});
  }

  const Kernels& kernels_;
  const DepthwiseFilter& filter_;
  Window window_;
  int outputs_;
  const Tensor& input_;
  EpilogueCache epilogue_;
  Strips strips_;
  int x_step_;  // Between the input columns of a phase.
  int64_t phases_, pitch_, phase_bytes_, scratch_bytes_;
  std::vector<int32_t> column_offsets_;
};

class Depthwise : public Layer {
 public:
  Depthwise(const LayerSource& source, int channels, int outputs, DepthwiseFilter filter)
      : kernels_(source.kernels),
        window_(source.node, source.constants[0]->shape[0], source.constants[0]->shape[1]),
        channels_(channels),
        outputs_(outputs),
        constants_(source, outputs_),
        filter_(std::move(filter)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    return PrepareWith(window_, inputs, output, threads);
  }

  std::optional<SlidingFilter> AsSlidingFilter(const Inputs& inputs) const override {
    const float multiplies = window_.y.taps * DivideUp(int64_t{window_.x.taps} * filter_.group_size,
                                                       kernels_.taps_per_lane);
    const float vectors = outputs_ * kernels_.rates.vector_cost / kernels_.gemm_tile.lanes;
    return SlidingFilter{window_.Over(inputs[0]->shape), true,
                         int64_t(filter_.weights.size() * sizeof(int32_t)),
                         vectors * (multiplies / 2 + kEpilogueCyclesPerVector),
                         [this](const Window& window, const Inputs& band, Tensor& output) {
                           return PrepareWith(window, band, output, 1);
                         }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  Execution PrepareWith(const Window& filter_window, const Inputs& inputs, Tensor& output,
                        int threads) const {
    const Window window = filter_window.Over(inputs[0]->shape);
    Require(window.channels == channels_, "the filter takes ", channels_,
            " channels, but the input has shape ", inputs[0]->shape);
    output = {constants_.format.TypeOf(output), window.OutputShape(outputs_)};
    EpilogueCache epilogue(constants_, inputs, output);
    if (output.Size() == 0) return {};
    const int64_t multiply_adds =
        output.Size() * window.y.taps * window.x.taps * filter_.group_size;
    if (kernels_.depthwise_3x3 && filter_.group_size == 1 && Suits3x3Kernel(window, outputs_)) {
      return {Depthwise3x3Execution(kernels_, filter_.weights, window, *inputs[0],
                                    std::move(epilogue), threads),
              0, multiply_adds};
    }
    const DepthwiseExecution execution(kernels_, filter_, window, outputs_, *inputs[0],
                                       std::move(epilogue), threads);
    return {execution, execution.scratch_bytes(), multiply_adds};
  }

  const Kernels& kernels_;
  Window window_;
  int channels_, outputs_;
  ChannelConstants constants_;
  DepthwiseFilter filter_;
};

}  // namespace

std::unique_ptr<Layer> MakeDepthwise(const LayerSource& source) {
  const Tensor& filter = CheckFilter(source, 4);
  const Shape& shape = filter.shape;  // [height, width, channels, multiplier]
  const int outputs = shape[2] * shape[3];
  DepthwiseFilter packed = {
      PackDepthwise(filter.As<int8_t>(), shape[0], shape[1], outputs, source.kernels.taps_per_lane),
      1};
  return std::make_unique<Depthwise>(source, shape[2], outputs, std::move(packed));
}

std::unique_ptr<Layer> MakeNarrowGroups(const LayerSource& source) {
  const Tensor& filter = CheckFilter(source, 4);
  const int taps = filter.shape[0] * filter.shape[1], size = filter.shape[2],
            channels = filter.shape[3];
  DepthwiseFilter packed = {
      PackNarrowGroups(filter.As<int8_t>(), taps, size, channels, source.kernels), size};
  if (packed.weights.empty()) return nullptr;
  return std::make_unique<Depthwise>(source, channels, channels, std::move(packed));
}

}  // namespace graphpress

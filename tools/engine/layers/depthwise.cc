// Depthwise convolution, with each output row as one flat array.
//
// A strip's input is copied so that every tap is at a fixed distance from its output: columns are
// sorted by their phase in the stride, and channels repeated by the multiplier. Vectors then run
// across pixels, and no channel count wastes lanes.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/weighted.h"
#include "tools/engine/layers/window.h"
#include "tools/kernels/packing.h"

namespace graphpress {
namespace {

constexpr int64_t kStripBytes = 24 << 10;
// Fewer, and copying the rows that strips share would cost more than the cache saves.
constexpr int64_t kLeastStripRows = 4;
constexpr int64_t kLeastTaskOutputs = 4096;

Strips ChooseStrips(const Window& window, int outputs, int threads) {
  const int64_t pixel_bytes = int64_t{outputs} * (1 + int64_t{window.y.stride} * window.x.stride);
  int64_t pixels = std::max(kStripBytes / pixel_bytes, kLeastStripRows * window.x.output);
  if (threads > 1) {
    const int64_t share = ElementCount(window.OutputShape(1)) / (2 * threads);
    pixels = std::min(pixels, std::max(share, kLeastTaskOutputs / outputs));
  }
  return Strips(window, pixels, 1);
}

class DepthwiseStep {
 public:
  DepthwiseStep(const Kernels& kernels, const PackedDepthwise& filter, const Window& window,
                int outputs, const Tensor& input, EpilogueCache epilogue, int threads)
      : kernels_(kernels),
        filter_(filter),
        window_(window),
        outputs_(outputs),
        input_(input),
        epilogue_(std::move(epilogue)),
        strips_(ChooseStrips(window, outputs, threads)),
        phases_(std::min<int64_t>(window.x.stride, window.x.Extent(1))),
        pitch_(
            RoundUp(ElementCount({PhaseColumns(strips_.max_columns()), outputs}), kCacheLineBytes)),
        phase_bytes_(ElementCount({window.y.Extent(strips_.max_rows()), pitch_})),
        scratch_bytes_(ElementCount({phases_, phase_bytes_})) {
    for (int y = 0; y < window.y.taps; ++y) {
      for (int x = 0; x < window.x.taps; ++x) {
        const int column = x * window.x.dilation;
        tap_offsets_.push_back(column % window.x.stride * phase_bytes_ +
                               y * window.y.dilation * pitch_ + column / window.x.stride * outputs);
      }
    }
    tap_offsets_.resize(filter.taps);  // The added taps have zero weights.
  }

  size_t scratch_bytes() const { return scratch_bytes_; }

  void operator()(const Workers& workers) {
    const Epilogue epilogue = epilogue_.Current();
    workers.ForEach(strips_.count(),
                    [&](int task, uint8_t* patch) { RunStrip(strips_[task], epilogue, patch); });
  }

 private:
  int64_t PhaseColumns(int output_columns) const {
    return DivideUp(window_.x.Extent(output_columns), window_.x.stride);
  }

  void RunStrip(const Strip& strip, const Epilogue& epilogue, uint8_t* patch) const {
    PatchArea area = {strip.image,
                      window_.y.FirstInput(strip.y),
                      static_cast<int>(window_.y.Extent(strip.rows)),
                      window_.x.FirstInput(strip.x),
                      static_cast<int>(PhaseColumns(strip.columns)),
                      window_.x.stride,
                      outputs_ / window_.channels};
    for (int phase = 0; phase < phases_; ++phase, ++area.x) {
      CopyPatch(window_, input_.As<uint8_t>(), area, epilogue_.input_zero_point(),
                patch + phase * phase_bytes_, pitch_);
    }
    const ptrdiff_t pixel =
        (ptrdiff_t{strip.image} * window_.y.output + strip.y) * window_.x.output + strip.x;
    kernels_.depthwise({patch, window_.y.stride * pitch_, strip.rows, strip.columns * outputs_,
                        tap_offsets_.data(), filter_.taps, filter_.data.data<int8_t>(),
                        filter_.period, Advance(epilogue, 0, pixel * outputs_),
                        ptrdiff_t{window_.x.output} * outputs_});
  }

  const Kernels& kernels_;
  const PackedDepthwise& filter_;
  Window window_;
  int outputs_;
  const Tensor& input_;
  EpilogueCache epilogue_;
  Strips strips_;
  int64_t phases_, pitch_, phase_bytes_, scratch_bytes_;
  std::vector<int32_t> tap_offsets_;
};

class Depthwise : public Layer {
 public:
  // The filter is [height, width, channels, multiplier].
  Depthwise(const LayerSource& source, const Tensor& filter)
      : kernels_(source.kernels),
        window_(source.node, filter.shape[0], filter.shape[1]),
        channels_(filter.shape[2]),
        outputs_(filter.shape[2] * filter.shape[3]),
        constants_(source, outputs_),
        filter_(filter.As<int8_t>(), Taps(), outputs_, kernels_.depthwise_tile) {}

  Step Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    const Window window = window_.Over(inputs.at(0)->shape);
    Require(window.channels == channels_, "the filter takes ", channels_,
            " channels, but the input has shape ", ToString(inputs[0]->shape));
    output = {constants_.format.type(), window.OutputShape(outputs_)};
    EpilogueCache epilogue(constants_, inputs, output, filter_.period);
    if (output.Size() == 0) return {};
    const DepthwiseStep step(kernels_, filter_, window, outputs_, *inputs[0], std::move(epilogue),
                             threads);
    return {step, step.scratch_bytes(), output.Size() * Taps()};
  }

 private:
  int Taps() const { return window_.y.taps * window_.x.taps; }

  const Kernels& kernels_;
  Window window_;
  int channels_, outputs_;
  ChannelConstants constants_;
  PackedDepthwise filter_;
};

}  // namespace

std::unique_ptr<Layer> MakeDepthwise(const LayerSource& source) {
  return std::make_unique<Depthwise>(source, CheckFilter(source, 4));
}

}  // namespace graphpress

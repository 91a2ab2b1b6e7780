// Depthwise convolution, with each output row as one flat array.
//
// Vectors run across pixels, so no channel count wastes lanes. For that, every tap must be at a
// fixed distance from its output. Where the input is not like that, a strip of it is copied:
// padded, with channels repeated by the multiplier, and with columns sorted by their phase in the
// stride.

#include "tools/engine/layers/gather.h"
#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/weighted.h"
#include "tools/kernels/cpu.h"
#include "tools/kernels/packing.h"

namespace graphpress {
namespace {

// The kernel walks down columns, so a strip should be tall, and narrow enough to stay in cache.
constexpr int64_t kStripBytes = 32 << 10;
constexpr int kStripRows = 16;
static_assert(kStripRows <= kMaxDepthwiseRows);
constexpr int64_t kLeastTaskOutputs = 2048;
// Rows a multiple of this apart crowd into a few of the cache's sets.
constexpr int kCrowdingPitch = 1024;

// A rectangle of one image's output pixels.
struct Strip {
  int image;
  int y, rows;
  int x, columns;
};

class Strips {
 public:
  Strips(const Window& window, int outputs, int threads)
      : batch_(window.batch), height_(window.y.output), width_(window.x.output) {
    // Each thread gets rows of its own, as in the layers before and after.
    const int64_t busy = std::clamp<int64_t>(
        ElementCount(window.OutputShape(outputs)) / kLeastTaskOutputs, 1, threads);
    const int64_t sharers = DivideUp(busy, batch_);
    down_ = std::min<int64_t>(RoundUp(DivideUp(height_, kStripRows), sharers), height_);
    const int64_t fitting = kStripBytes / window.y.Extent(max_rows()) / window.x.stride / outputs;
    // Narrower, and copying the columns that strips share would cost more than the cache saves.
    const int64_t columns = std::max(fitting, 4 * (window.x.Extent(1) - 1) + 1);
    // Fast cores can relieve slow ones only if each has several strips.
    const int pieces = kCoresMayDiffer && busy > 1 ? 4 : 1;
    across_ = std::max(width_ / columns,
                       std::min(DivideUp(sharers * pieces, down_), DivideUp(width_, 4)));
  }

  int count() const { return batch_ * down_ * across_; }
  int max_rows() const { return DivideUp(height_, down_); }
  int max_columns() const { return DivideUp(width_, across_); }

  Strip operator[](int index) const {
    const int64_t column = index % across_, row = index / across_ % down_;
    const int x = column * width_ / across_, end_x = (column + 1) * width_ / across_;
    const int y = row * height_ / down_, end_y = (row + 1) * height_ / down_;
    return {index / across_ / down_, y, end_y - y, x, end_x - x};
  }

 private:
  int batch_, height_, width_;
  int down_, across_;
};

class DepthwiseStep {
 public:
  DepthwiseStep(const Kernels& kernels, const Table<int32_t>& filter, const Window& window,
                int outputs, const Tensor& input, EpilogueCache epilogue, int threads)
      : kernels_(kernels),
        filter_(filter),
        window_(window),
        outputs_(outputs),
        input_(input),
        epilogue_(std::move(epilogue)),
        strips_(window, outputs, threads),
        // Between whole vectors, the kernel can skip what a stride leaves out.
        x_step_(outputs % kernels.gemm_tile.lanes ? window.x.stride : 1),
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
    kernels_.depthwise({input.data, input.stride, ptrdiff_t{x.stride / x_step_ - 1} * outputs_,
                        strip.rows, strip.columns * outputs_, y.taps, y.stride, y.dilation, x.taps,
                        column_offsets_.data(), outputs_, filter_.data(),
                        Advance(epilogue, 0, pixel * outputs_), ptrdiff_t{x.output} * outputs_});
  }

  const Kernels& kernels_;
  const Table<int32_t>& filter_;
  Window window_;
  int outputs_;
  const Tensor& input_;
  EpilogueCache epilogue_;
  Strips strips_;
  int x_step_;  // Between the input columns of a phase.
  int64_t phases_, pitch_, phase_bytes_, scratch_bytes_;
  std::vector<int32_t> column_offsets_;
};

bool Suits3x3Kernel(const Window& window, int outputs) {
  const auto suits = [&](const Axis& axis) {
    return axis.taps == 3 && axis.dilation == 1 && axis.stride == window.y.stride;
  };
  const bool can_skip = outputs % kStepBytes == 0 && (outputs > 64 || 64 % outputs == 0);
  return suits(window.y) && suits(window.x) && outputs == window.channels &&
         (window.y.stride == 1 || (window.y.stride == 2 && can_skip));
}

// For a kernel that needs no copy.
class Depthwise3x3Step {
 public:
  Depthwise3x3Step(const Kernels& kernels, const Table<int32_t>& filter, const Window& window,
                   const Tensor& input, EpilogueCache epilogue, int threads)
      : kernels_(kernels),
        filter_(filter),
        window_(window),
        input_(input),
        epilogue_(std::move(epilogue)),
        strips_(window, window.channels, threads) {}

  void operator()(const Workers& workers) {
    const Epilogue epilogue = epilogue_.Current();
    workers.ForEach(strips_.count(),
                    [&](int task, uint8_t*) { RunStrip(strips_[task], epilogue); });
  }

 private:
  void RunStrip(const Strip& strip, const Epilogue& epilogue) const {
    const Axis &y = window_.y, &x = window_.x;
    const ptrdiff_t channels = window_.channels, pitch = x.input * channels;
    const ptrdiff_t pixel = (ptrdiff_t{strip.image} * y.output + strip.y) * x.output + strip.x;
    kernels_.depthwise_3x3({input_.As<uint8_t>() + strip.image * pitch * y.input, y.input, pitch,
                            epilogue_.input_zero_point(), y.FirstInput(strip.y),
                            x.FirstInput(strip.x), strip.rows, strip.columns, y.stride,
                            window_.channels, filter_.data(),
                            Advance(epilogue, 0, pixel * channels), x.output * channels});
  }

  const Kernels& kernels_;
  const Table<int32_t>& filter_;
  Window window_;
  const Tensor& input_;
  EpilogueCache epilogue_;
  Strips strips_;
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
        filter_(PackDepthwise(filter.As<int8_t>(), window_.y.taps, window_.x.taps, outputs_,
                              kernels_.taps_per_lane)) {}

  Step Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    const Window window = window_.Over(inputs[0]->shape);
    Require(window.channels == channels_, "the filter takes ", channels_,
            " channels, but the input has shape ", ToString(inputs[0]->shape));
    output = {constants_.format.TypeOf(output), window.OutputShape(outputs_)};
    EpilogueCache epilogue(constants_, inputs, output);
    if (output.Size() == 0) return {};
    const int64_t multiply_adds = output.Size() * window.y.taps * window.x.taps;
    if (kernels_.depthwise_3x3 && Suits3x3Kernel(window, outputs_)) {
      return {Depthwise3x3Step(kernels_, filter_, window, *inputs[0], std::move(epilogue), threads),
              0, multiply_adds};
    }
    const DepthwiseStep step(kernels_, filter_, window, outputs_, *inputs[0], std::move(epilogue),
                             threads);
    return {step, step.scratch_bytes(), multiply_adds};
  }

  bool KeepsImagesApart(const Inputs&) const override { return true; }

 private:
  const Kernels& kernels_;
  Window window_;
  int channels_, outputs_;
  ChannelConstants constants_;
  Table<int32_t> filter_;
};

}  // namespace

std::unique_ptr<Layer> MakeDepthwise(const LayerSource& source) {
  return std::make_unique<Depthwise>(source, CheckFilter(source, 4));
}

}  // namespace graphpress

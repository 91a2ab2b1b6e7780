// Convolution and matrix product, both as a GEMM that reads the input where it lies.
//
// Each output pixel is a row of the GEMM. Its inputs are at fixed offsets from one pointer, so
// there is no im2col; only padding calls for a copy, of one strip at a time.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/weighted.h"
#include "tools/engine/layers/window.h"
#include "tools/kernels/packing.h"

namespace graphpress {
namespace {

// A strip's inputs and outputs should stay in the first-level cache while the panels pass over it,
constexpr int64_t kStripBytes = 24 << 10;
// but it needs enough pixels to repay fetching each panel.
constexpr int64_t kLeastStripPixels = 96;
constexpr int64_t kLeastTaskMultiplyAdds = 1 << 17;
// Enough for threads to finish at about the same time.
constexpr int kTasksPerThread = 8;

// The filter, [height, width, inputs of a group, outputs], as panels.
struct PackedFilter {
  struct PlacedPanel {
    PackedPanel packed;
    int group;
    int first_channel;
  };

  PackedFilter(const int8_t* weights, const Shape& shape, const Window& window, int groups,
               const GemmTile& tile)
      : groups(groups),
        group_inputs(shape[2]),
        outputs(shape[3]),
        bytes(ElementCount(shape)),
        // A whole row of taps is adjacent in the input, which spares few channels much padding.
        taps_per_span(groups == 1 && window.x.dilation == 1 ? window.x.taps : 1) {
    const int group_outputs = outputs / groups, panel_width = tile.lanes * tile.vectors;
    const int spans = window.y.taps * window.x.taps / taps_per_span;
    for (int group = 0; group < groups; ++group) {
      for (int i = 0; i < group_outputs; i += panel_width) {
        const int first = group * group_outputs + i;
        const WeightMatrix matrix = {weights + first, outputs, spans, SpanBytes(),
                                     std::min(panel_width, group_outputs - i)};
        panels.push_back({PackedPanel(matrix, tile), group, first});
      }
    }
  }

  int SpanBytes() const { return taps_per_span * group_inputs; }

  // For each group and step, its distance from a window's first byte.
  std::vector<int32_t> StepOffsets(const Window& window, ptrdiff_t pitch) const {
    std::vector<int32_t> offsets;
    for (int group = 0; group < groups; ++group) {
      for (int y = 0; y < window.y.taps; ++y) {
        for (int x = 0; x < window.x.taps; x += taps_per_span) {
          const ptrdiff_t span = y * window.y.dilation * pitch +
                                 x * window.x.dilation * window.channels + group * group_inputs;
          for (int i = 0; i < SpanBytes(); i += kStepBytes) offsets.push_back(span + i);
        }
      }
    }
    return offsets;
  }

  int groups, group_inputs, outputs;
  int64_t bytes;
  int taps_per_span;
  std::vector<PlacedPanel> panels;
};

// How a layer's work is cut into tasks: strips of pixels by slices of the panels.
struct Tiling {
  Strips strips;
  int panels_per_slice;
  int slices;
};

Tiling ChooseTiling(const Window& window, const PackedFilter& filter, const GemmTile& tile,
                    int threads) {
  const int64_t pixels = ElementCount(window.OutputShape(1)), panels = filter.panels.size();
  const int64_t pixel_bytes = int64_t{window.channels} * window.x.stride + filter.outputs;
  const int64_t tasks = threads == 1
                            ? 1
                            : std::clamp<int64_t>(pixels * filter.bytes / kLeastTaskMultiplyAdds, 1,
                                                  threads * kTasksPerThread);
  // Threads that split the pixels each read all the weights, and the other way round.
  const bool splits_weights = filter.bytes > pixels * pixel_bytes;
  int64_t strip_pixels = std::max(kStripBytes / pixel_bytes, kLeastStripPixels);
  if (!splits_weights) {
    strip_pixels = std::min(strip_pixels, std::max<int64_t>(pixels / tasks, 4 * tile.rows));
  }
  const Strips strips(window, strip_pixels, tile.rows);
  const int64_t slices =
      splits_weights ? tasks : DivideUp(std::min<int64_t>(tasks, threads), strips.count());
  // Slices that share a cache line of the output would fight over it.
  const int64_t panels_per_line = DivideUp(kCacheLineBytes, tile.lanes * tile.vectors);
  const int per_slice = RoundUp(DivideUp(panels, slices), panels_per_line);
  return {strips, per_slice, static_cast<int>(DivideUp(panels, per_slice))};
}

class GemmStep {
 public:
  GemmStep(const Kernels& kernels, const PackedFilter& filter, const Window& window,
           const Tensor& input, EpilogueCache epilogue, int threads)
      : kernels_(kernels),
        filter_(filter),
        window_(window),
        input_(input),
        epilogue_(std::move(epilogue)),
        tiling_(ChooseTiling(window, filter, kernels.gemm_tile, threads)) {
    const Strips& strips = tiling_.strips;
    const int64_t columns =
        window.IsPadded() ? window.x.Extent(strips.max_columns()) : window.x.input;
    pitch_ = ElementCount({columns, window.channels});
    patch_offset_ =
        RoundUp(sizeof(void*) * strips.max_rows() * strips.max_columns(), kCacheLineBytes);
    patch_bytes_ =
        window.IsPadded() ? ElementCount({window.y.Extent(strips.max_rows()), pitch_}) : 0;
    step_offsets_ = filter.StepOffsets(window, pitch_);
  }

  size_t scratch_bytes() const { return patch_offset_ + patch_bytes_; }

  void operator()(const Workers& workers) {
    const Epilogue epilogue = epilogue_.Current();
    const int strips = tiling_.strips.count();
    workers.ForEach(strips * tiling_.slices, [&](int task, uint8_t* scratch) {
      RunTask(tiling_.strips[task % strips], task / strips, epilogue, scratch);
    });
  }

 private:
  // Returns where the strip's first window starts.
  const uint8_t* Locate(const Strip& strip, uint8_t* patch) const {
    const int y = window_.y.FirstInput(strip.y), x = window_.x.FirstInput(strip.x);
    if (!window_.IsPadded()) {
      const ptrdiff_t row = ptrdiff_t{strip.image} * window_.y.input + y;
      return input_.As<uint8_t>() + row * pitch_ + ptrdiff_t{x} * window_.channels;
    }
    const PatchArea area = {strip.image, y, static_cast<int>(window_.y.Extent(strip.rows)), x,
                            static_cast<int>(window_.x.Extent(strip.columns))};
    CopyPatch(window_, input_.As<uint8_t>(), area, epilogue_.input_zero_point(), patch, pitch_);
    return patch;
  }

  void RunTask(const Strip& strip, int slice, const Epilogue& epilogue, uint8_t* scratch) const {
    const uint8_t* origin = Locate(strip, scratch + patch_offset_);
    const auto rows = reinterpret_cast<const uint8_t**>(scratch);
    const ptrdiff_t pixel_step = ptrdiff_t{window_.x.stride} * window_.channels;
    for (int y = 0; y < strip.rows; ++y) {
      const uint8_t* line = origin + y * window_.y.stride * pitch_;
      const uint8_t** row = rows + y * strip.columns;
      for (int x = 0, columns = strip.columns; x < columns; ++x) row[x] = line + x * pixel_step;
    }
    const ptrdiff_t pixel =
        (ptrdiff_t{strip.image} * window_.y.output + strip.y) * window_.x.output + strip.x;
    const size_t steps_per_group = step_offsets_.size() / filter_.groups;
    const size_t first = slice * tiling_.panels_per_slice;
    const size_t end = std::min(first + tiling_.panels_per_slice, filter_.panels.size());
    for (size_t i = first; i < end; ++i) {
      const auto& [packed, group, channel] = filter_.panels[i];
      kernels_.gemm({rows, strip.rows * strip.columns, &step_offsets_[group * steps_per_group],
                     packed.View(), Advance(epilogue, channel, pixel * filter_.outputs + channel),
                     filter_.outputs});
    }
  }

  const Kernels& kernels_;
  const PackedFilter& filter_;
  Window window_;
  const Tensor& input_;
  EpilogueCache epilogue_;
  Tiling tiling_;
  int64_t pitch_;
  size_t patch_offset_, patch_bytes_;
  std::vector<int32_t> step_offsets_;
};

class Convolution : public Layer {
 public:
  Convolution(const LayerSource& source, const Shape& filter_shape, const Window& window,
              int groups)
      : kernels_(source.kernels),
        window_(window),
        constants_(source, filter_shape[3]),
        filter_(source.constants[0]->As<int8_t>(), filter_shape, window, groups,
                source.kernels.gemm_tile) {}

  Step Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    const Shape& shape = inputs.at(0)->shape;
    const int channels = filter_.groups * filter_.group_inputs;
    Require(!shape.empty() && shape.back() == channels, "the filter takes ", channels,
            " channels, but the input has shape ", ToString(shape));
    output = {constants_.format.type(), OutputShape(shape)};
    EpilogueCache epilogue(constants_, inputs, output, filter_.outputs);
    if (output.Size() == 0) return {};
    const int64_t pixels = output.Size() / filter_.outputs;
    // Where each output pixel needs just its own input pixel, the whole batch is one long row.
    const Window window = window_.Over(IsPointwise() ? Shape{1, 1, pixels, channels} : shape);
    const GemmStep step(kernels_, filter_, window, *inputs[0], std::move(epilogue), threads);
    return {step, step.scratch_bytes(), pixels * filter_.bytes};
  }

 protected:
  virtual Shape OutputShape(const Shape& input) const {
    return window_.Over(input).OutputShape(outputs());
  }
  int outputs() const { return filter_.outputs; }

 private:
  bool IsPointwise() const {
    return window_.y.taps == 1 && window_.x.taps == 1 && window_.y.stride == 1 &&
           window_.x.stride == 1 && !window_.IsPadded();
  }

  const Kernels& kernels_;
  Window window_;
  ChannelConstants constants_;
  PackedFilter filter_;
};

class MatMul : public Convolution {
 public:
  MatMul(const LayerSource& source, const Shape& matrix)
      : Convolution(source, {1, 1, matrix[0], matrix[1]}, Window(), 1) {}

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

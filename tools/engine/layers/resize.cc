// Nearest and bilinear resizing.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/rearrangement.h"
#include "tools/engine/layers/sampling.h"

namespace graphpress {
namespace {

class ResizeNearest : public Rearrangement {
 public:
  explicit ResizeNearest(const LayerSource& source) : sampling_(source.node) {}

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  Shape OutputShape(const Shape& input) const override { return sampling_.OutputShape(input); }

  std::vector<Offsets> Axes(const Shape& input, const Shape& output) const override {
    const Shape strides = Strides(input);
    const auto nearest = [&](int axis) {
      Table<int32_t> offsets(output[axis]);
      for (int64_t i = 0; i < output[axis]; ++i) {
        offsets[i] = sampling_.Nearest(i, input[axis], output[axis]) * strides[axis];
      }
      return Offsets(std::move(offsets));
    };
    return {Offsets(input[0], strides[0]), nearest(1), nearest(2), Offsets(input[3], 1)};
  }

  Sampling sampling_;
};

class ResizeBilinear : public Layer {
 public:
  explicit ResizeBilinear(const LayerSource& source)
      : kernels_(source.kernels), format_(source.node), sampling_(source.node) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kCodes, Role::kQuantization, Role::kQuantization});
    const Shape& shape = inputs[0]->shape;
    output = {format_.TypeOf(output), sampling_.OutputShape(shape)};
    if (output.Size() == 0) return {};
    const auto ys = sampling_.Neighbours(shape[1], output.shape[1]);
    const auto xs = sampling_.Neighbours(shape[2], output.shape[2]);
    const int64_t length = xs.size() * shape[3];
    const auto run = [=, &output](const Workers& workers) {
      // Reading them may throw, which a task must not.
      const Quantization from = Quantization::Read(*inputs[1]), to = Quantization::Read(*inputs[2]);
      ForEachRange(workers, shape[0] * ys.size(), length,
                   [&](int64_t row, int64_t end, uint8_t* scratch) {
                     ResizeRows(*inputs[0], from, to, ys, xs, row, end,
                                reinterpret_cast<float*>(scratch), output);
                   });
    };
    return {run, sizeof(float) * uint64_t(2 * Room(shape[2] * shape[3]) +
                                          Room(std::max(kBlendedAtOnce, shape[3])))};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  static constexpr int64_t kBlendedAtOnce = 2048;  // So many floats stay in the first-level cache.

  static int64_t Room(int64_t floats) { return RoundUp(floats, kMostFloatLanes) + kMostFloatLanes; }

  // Writes the output's rows [row, end). Each code that they read becomes a float once, in
  // `scratch`.
  void ResizeRows(const Tensor& input, const Quantization& from, const Quantization& to,
                  const Table<Between>& ys, const Table<Between>& xs, int64_t row, int64_t end,
                  float* scratch, const Tensor& output) const {
    const float multiplier = from.scale / to.scale;
    const Shape& shape = input.shape;
    const int64_t channels = shape[3], pitch = shape[2] * channels, width = xs.size();
    const int64_t at_once = std::max<int64_t>(kBlendedAtOnce / channels, 1);
    float *second_line = scratch + Room(pitch), *blended = second_line + Room(pitch);
    for (float* line : {scratch, second_line}) std::fill_n(line + pitch, kMostFloatLanes, 0);
    Output place = Advance(format_.For(output, to), row * width * channels);
    for (NeighbourRows lines(scratch, second_line); row < end; ++row) {
      const Between& y = ys[row % ys.size()];
      lines.MoveTo(row / ys.size() * shape[1], y, [&](int64_t source, float* line) {
        kernels_.rescale({input.As<uint8_t>() + source * pitch, from.zero_point, 1}, 0, pitch,
                         {line, ActivationFormat::kFloats, -INFINITY, INFINITY});
      });
      for (int64_t x = 0; x < width; x += at_once) {
        const int pixels = std::min(width - x, at_once);
        kernels_.floats.blend({lines.upper(), lines.lower(), (1 - y.share_of_second) * multiplier,
                               y.share_of_second * multiplier, &xs[x], pixels, int(channels),
                               blended});
        kernels_.quantize_evenly(blended, 1, to.zero_point, pixels * channels, place);
        place = Advance(place, pixels * channels);
      }
    }
  }

  const Kernels& kernels_;
  OutputFormat format_;
  Sampling sampling_;
};

}  // namespace

std::unique_ptr<Layer> MakeResizeNearest(const LayerSource& source) {
  return std::make_unique<ResizeNearest>(source);
}

std::unique_ptr<Layer> MakeResizeBilinear(const LayerSource& source) {
  return std::make_unique<ResizeBilinear>(source);
}

}  // namespace graphpress

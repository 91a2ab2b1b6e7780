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
    return {[this, inputs, shape, ys, xs, &output](const Workers& workers) {
      const Quantization from = Quantization::Read(*inputs[1]), to = Quantization::Read(*inputs[2]);
      const Output results = format_.For(output, to);
      const float multiplier = from.scale / to.scale;
      const int64_t channels = shape[3], pitch = shape[2] * channels, length = xs.size() * channels;
      ForEachRange(
          workers, shape[0] * ys.size(), 2 * length, [&](int64_t row, int64_t end, uint8_t*) {
            for (Output place = Advance(results, row * length); row < end; ++row) {
              const Sampling::Between& y = ys[row % ys.size()];
              const uint8_t* image = inputs[0]->As<uint8_t>() + row / ys.size() * shape[1] * pitch;
              const uint8_t *upper = image + y.first * pitch, *lower = image + y.second * pitch;
              const float up = (1 - y.share_of_second) * multiplier,
                          down = y.share_of_second * multiplier;
              for (const Sampling::Between& x : xs) {
                const int64_t first = x.first * channels, second = x.second * channels;
                const float right = x.share_of_second, left = 1 - right;
                kernels_.blend({{upper + first, upper + second, lower + first, lower + second},
                                {up * left, up * right, down * left, down * right},
                                from.zero_point},
                               to.zero_point, channels, place);
                place = Advance(place, channels);
              }
            }
          });
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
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

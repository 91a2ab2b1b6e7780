// Between floats and codes.

#include <cmath>

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

// Quantizes input * multiplier + offset, where both are one value or one for each channel.
class Quantize : public Layer {
 public:
  explicit Quantize(const LayerSource& source)
      : kernels_(source.kernels),
        format_(source.node, Activations::kClamps),
        multiplier_(*source.constants[0], "the multiplier"),
        offset_(*source.constants[1], "the offset") {}

  Step Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats, Role::kQuantization});
    const Shape& shape = inputs[0]->shape;
    multiplier_.Check(shape);
    offset_.Check(shape);
    output = {format_.type(), shape};
    // The kernel takes a factor for each element, so they are written out for a whole chunk.
    const int64_t channels = std::max(multiplier_.size(), offset_.size());
    const int64_t chunk = ChunkOfRows(channels);
    Table<float> multipliers(chunk + kOverreadBytes), offsets(multipliers.size());
    return {[=, &output, prepared = Quantization()](const Workers& workers) mutable {
      const Quantization to = Quantization::Read(*inputs[1]);
      for (int64_t i = 0; i < chunk && !(to == prepared); ++i) {
        multipliers[i] = multiplier_[i] / to.scale;
        offsets[i] = offset_[i] / to.scale + to.zero_point;
      }
      prepared = to;
      const Output results = format_.For(output, to);
      const int64_t size = output.Size();
      ForEachRange(
          workers, DivideUp(size, chunk), chunk, [&](int64_t first, int64_t end, uint8_t*) {
            for (int64_t i = first * chunk; i < end * chunk; i += chunk) {
              kernels_.quantize(inputs[0]->As<float>() + i, multipliers.data(), offsets.data(),
                                std::min(chunk, size - i), Advance(results, i));
            }
          });
    }};
  }

  bool KeepsImagesApart(const Inputs&) const override { return true; }

 private:
  const Kernels& kernels_;
  OutputFormat format_;
  ChannelValues multiplier_, offset_;
};

class Dequantize : public Layer {
 public:
  explicit Dequantize(const LayerSource& source) : kernels_(source.kernels) {}

  Step Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kCodes, Role::kQuantization});
    output = {DataType::kFloat, inputs[0]->shape};
    return {[this, inputs, &output](const Workers& workers) {
      const Quantization from = Quantization::Read(*inputs[1]);
      ForEachRange(workers, output.Size(), 1, [&](int64_t i, int64_t end, uint8_t*) {
        kernels_.rescale({inputs[0]->As<uint8_t>() + i, from.zero_point, from.scale}, 0, end - i,
                         {output.As<float>() + i, true, -INFINITY, INFINITY});
      });
    }};
  }

  bool KeepsImagesApart(const Inputs&) const override { return true; }

 private:
  const Kernels& kernels_;
};

// Finds the quantization that spans a float tensor.
class FindQuantization : public Layer {
 public:
  explicit FindQuantization(const LayerSource& source) : kernels_(source.kernels) {}

  Step Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats});
    output = {DataType::kFloat, {2}};
    const Tensor& input = *inputs[0];
    Table<Range> ranges(DivideUp(input.Size(), kElementsPerTask));
    return {[this, ranges, &input, &output](const Workers& workers) mutable {
      ForEachRange(workers, input.Size(), 1, [&](int64_t i, int64_t end, uint8_t*) {
        ranges[i / kElementsPerTask] = kernels_.find_range(input.As<float>() + i, end - i);
      });
      float low = 0, high = 0;
      for (const Range& range : ranges) {
        low = std::min(low, range.low);
        high = std::max(high, range.high);
      }
      const float scale = std::max(high / 255 - low / 255, kSmallestScale);
      output.As<float>()[0] = scale;
      output.As<float>()[1] = std::min(std::nearbyint(0 - low / scale), 255.0f);
    }};
  }

 private:
  const Kernels& kernels_;
};

}  // namespace

std::unique_ptr<Layer> MakeQuantize(const LayerSource& source) {
  return std::make_unique<Quantize>(source);
}

std::unique_ptr<Layer> MakeDequantize(const LayerSource& source) {
  return std::make_unique<Dequantize>(source);
}

std::unique_ptr<Layer> MakeFindQuantization(const LayerSource& source) {
  return std::make_unique<FindQuantization>(source);
}

}  // namespace graphpress

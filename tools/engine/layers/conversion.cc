// Between floats and codes.

#include <cmath>

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"
#include "tools/engine/layers/ranges.h"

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
    output = {format_.TypeOf(output), shape};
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

Range FiniteRange(const float* values, int64_t count) {
  Range range = {0, 0};
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(values[i])) continue;
    range = {std::min(range.low, values[i]), std::max(range.high, values[i])};
  }
  return range;
}

// Finds the quantization that spans a tensor's finite values, or with `per_sample` one for each
// sample.
class FindQuantization : public Layer {
 public:
  explicit FindQuantization(const LayerSource& source)
      : kernels_(source.kernels), per_sample_(source.node.BoolOr("per_sample", false)) {}

  Step Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats});
    const Tensor& input = *inputs[0];
    const int64_t samples = per_sample_ ? input.Samples() : 1;
    output = {DataType::kFloat, per_sample_ ? Shape{samples, 2} : Shape{2}};
    if (output.Size() == 0) return {};
    const int64_t length = input.Size() / samples;
    return {[this, samples, length, finder = RangeFinder(length), &input,
             &output](const Workers& workers) mutable {
      for (int64_t i = 0; i < samples; ++i) {
        const float* values = input.As<float>() + i * length;
        Range range = finder.Find(kernels_, workers, values);
        if (std::isnan(range.high)) range = FiniteRange(values, length);
        const Quantization found = Quantization::Spanning(range.low, range.high);
        output.As<float>()[2 * i] = found.scale;
        output.As<float>()[2 * i + 1] = found.zero_point;
      }
    }};
  }

  bool KeepsImagesApart(const Inputs&) const override { return per_sample_; }

 private:
  const Kernels& kernels_;
  bool per_sample_;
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

// An activation or a batch norm that no weighted layer has taken in.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

// activation(input * multiplier + offset), where the input and the output are codes or floats.
class Activation : public Layer {
 public:
  explicit Activation(const LayerSource& source)
      : kernels_(source.kernels),
        format_(source.node, Activations::kAll),
        multiplier_(*source.constants[0], "the multiplier"),
        offset_(*source.constants[1], "the offset") {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kCodesOrFloats, Role::kQuantization, Role::kQuantization});
    const Tensor& input = *inputs[0];
    int64_t channels = 1;
    for (const ChannelValues* values :
         {&multiplier_, &offset_, &format_.slopes(), &format_.gains()}) {
      values->Check(input.shape);
      channels = std::max(channels, values->size());
    }
    output = {format_.TypeOf(output), input.shape};
    const int64_t chunk = ChunkOfRows(channels);
    return {[=, &input, &output, factors = Factors(chunk)](const Workers& workers) mutable {
      const Quantization to = Quantization::Read(*inputs[2]);
      Update(factors, Quantization::Read(*inputs[1]), to);
      const Nonlinearity nonlinearity = {format_.curve(), factors.slopes.data(),
                                         factors.gains.data(), static_cast<float>(to.zero_point)};
      const Output results = format_.For(output, to);
      const int64_t size = output.Size(), bytes = ElementBytes(input.type);
      ForEachRange(workers, DivideUp(size, chunk), chunk,
                   [&](int64_t first, int64_t end, uint8_t*) {
                     const int64_t stop = std::min(end * chunk, size);
                     for (int64_t i = first * chunk, count, rows; i < stop; i += count * rows) {
                       count = std::min(chunk, stop - i),
                       rows = input.type == DataType::kFloat ? 1 : (stop - i) / count;
                       kernels_.activate({input.As<char>() + i * bytes, FormatOf(input),
                                          factors.multipliers.data(), factors.offsets.data(),
                                          nonlinearity, static_cast<int>(count),
                                          Advance(results, i), static_cast<int>(rows)});
                     }
                   });
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    return AxesBehindRows(inputs, rank, axis);
  }

 private:
  // The kernel takes each for every element of a chunk.
  struct Factors {
    explicit Factors(int64_t chunk)
        : multipliers(chunk + kOverreadBytes),
          offsets(multipliers),
          slopes(offsets),
          gains(offsets) {}

    Table<float> multipliers, offsets, slopes, gains;
    Quantization from, to;
  };

  void Update(Factors& factors, const Quantization& from, const Quantization& to) const {
    if (factors.from == from && factors.to == to) return;
    factors.from = from, factors.to = to;
    const Quantization inner = format_.curve() == Curve::kNone ? to : Quantization{1, 0};
    for (size_t i = 0; i < factors.gains.size(); ++i) {
      factors.multipliers[i] = from.scale * multiplier_[i] / inner.scale;
      factors.offsets[i] =
          offset_[i] / inner.scale + (inner.zero_point - from.zero_point * factors.multipliers[i]);
      factors.slopes[i] = format_.slopes()[i];
      factors.gains[i] = format_.gains()[i] / to.scale;
    }
  }

  const Kernels& kernels_;
  OutputFormat format_;
  ChannelValues multiplier_, offset_;
};

}  // namespace

std::unique_ptr<Layer> MakeActivation(const LayerSource& source) {
  return std::make_unique<Activation>(source);
}

}  // namespace graphpress

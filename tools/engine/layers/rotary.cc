// Rotary positions: each channel turns with its partner in the other half of the last axis.

#include "tools/engine/layers/broadcast.h"
#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/rearrangement.h"

namespace graphpress {
namespace {

// For each row of `shape`, the place of the row that a tensor broadcasts to it.
Table<int32_t> RowPlaces(const Shape& shape, const Shape& own) {
  const Shape strides = Rearrangement::Strides(own);
  Table<int32_t> places(ElementCount(shape) / shape.back());
  for (size_t row = 0; row < places.size(); ++row) {
    int64_t rest = row;
    for (size_t back = 2; back <= own.size(); rest /= shape.end()[-int(back++)]) {
      places[row] += rest % own.end()[-int(back)] * strides.end()[-int(back)];
    }
  }
  return places;
}

class Rotary : public Layer {
 public:
  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats, Role::kFloats, Role::kFloats});
    const Tensor &input = *inputs[0], &cosines = *inputs[1], &sines = *inputs[2];
    const int64_t depth = input.shape[CheckAxis(-1, input.shape)], half = depth / 2;
    Require(depth % 2 == 0 && cosines.shape == sines.shape &&
                cosines.shape[CheckAxis(-1, cosines.shape)] == depth,
            "an input of shape ", input.shape, " does not suit tables of ", cosines.shape, " and ",
            sines.shape);
    output = {DataType::kFloat, Broadcast(input.shape, cosines.shape).shape()};
    if (!output.Size()) return {};
    return {[&, depth, half, rows = RowPlaces(output.shape, input.shape),
             angles = RowPlaces(output.shape, cosines.shape)](const Workers& workers) {
      ForEachRange(workers, rows.size(), depth, [&](int64_t row, int64_t end, uint8_t*) {
        for (; row < end; ++row) {
          const float *x = input.As<float>() + rows[row], *cos = cosines.As<float>() + angles[row],
                      *sin = sines.As<float>() + angles[row];
          float* __restrict to = output.As<float>() + row * depth;
          for (int64_t i = 0; i < half; ++i) to[i] = x[i] * cos[i] - x[i + half] * sin[i];
          for (int64_t i = half; i < depth; ++i) to[i] = x[i] * cos[i] + x[i - half] * sin[i];
        }
      });
    }};
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return SharesFirstAxis(*inputs[0], *inputs[1]);
  }
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    std::vector<int> axes;
    for (const Tensor* input : inputs) axes.push_back(axis - rank + int(input->shape.size()));
    return axis == rank - 1 ? std::vector<int>() : axes;
  }
};

}  // namespace

std::unique_ptr<Layer> MakeRotary(const LayerSource&) { return std::make_unique<Rotary>(); }

}  // namespace graphpress

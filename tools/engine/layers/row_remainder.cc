// What is left of each row of floats, once it is rounded as a dense layer rounds it.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

// Rows that are rounded together share the work of finding their scales.
constexpr int kMostBlockRows = 32;

class RowRemainder : public Layer {
 public:
  explicit RowRemainder(const LayerSource& source)
      : kernels_(source.kernels), zero_point_(source.node.Int("zero_point")) {
    Require(zero_point_ >= 0 && zero_point_ <= 255, "its zero point must be from 0 to 255");
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats});
    const Tensor& input = *inputs[0];
    const int64_t length = input.shape[CheckAxis(-1, input.shape)];
    output = {DataType::kFloat, input.shape};
    if (!input.Size()) return {};
    // A row's multipliers, which are ones, and then its offsets.
    Table<float> factors(2 * length + kOverreadBytes);
    std::fill_n(factors.begin(), length, 1);
    const auto run = [=, &input, &output](const Workers& workers) {
      ForEachRange(workers, input.Size() / length, length,
                   [&](int64_t row, int64_t end, uint8_t* scratch) {
                     Subtract(input.As<float>() + row * length, end - row, length, factors.data(),
                              scratch, output.As<float>() + row * length);
                   });
    };
    return {run, FloatBytes(length) + uint64_t(BlockRows(length) * CodeStride(length))};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    return AxesBehindRows(inputs, rank, axis);
  }

 private:
  static uint64_t FloatBytes(int64_t length) {
    return (length + kRowScratchFloats) * sizeof(float);
  }
  static int64_t CodeStride(int64_t length) { return RoundUp(length, kOverreadBytes); }
  static int64_t BlockRows(int64_t length) {
    return std::clamp<int64_t>(kRowScratchFloats / length, 1, kMostBlockRows);
  }

  void Subtract(const float* from, int64_t rows, int length, const float* factors, uint8_t* scratch,
                float* __restrict to) const {
    uint8_t* block = scratch + FloatBytes(length);
    const ptrdiff_t stride = CodeStride(length);
    const int zero_point = zero_point_;
    for (int count; rows > 0; rows -= count) {
      count = std::min(rows, BlockRows(length));
      float scales[kMostBlockRows];
      kernels_.quantize_rows({from, count, length, factors, factors + length, uint8_t(zero_point),
                              kSmallestScale, block, stride, scales,
                              reinterpret_cast<float*>(scratch), nullptr, 0});
      for (int row = 0; row < count; ++row, from += length, to += length) {
        const uint8_t* codes = block + row * stride;
        const float scale = scales[row];
        for (int i = 0; i < length; ++i) to[i] = from[i] - (codes[i] - zero_point) * scale;
      }
    }
  }

  const Kernels& kernels_;
  int64_t zero_point_;
};

}  // namespace

std::unique_ptr<Layer> MakeRowRemainder(const LayerSource& source) {
  return std::make_unique<RowRemainder>(source);
}

}  // namespace graphpress

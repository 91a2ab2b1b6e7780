// A sum, a mean or an extreme of floats over middle axes, as over an image's pixels. Threads reduce
// blocks of rows in vectors. The blocks' results are then joined, and sums in double precision.

#include "tools/engine/layers/operands.h"
#include "tools/engine/layers/reduction.h"

namespace graphpress {
namespace {

class PixelReduction : public Layer {
 public:
  PixelReduction(const FloatKernels& kernels, Reduction kind, const AxisGroup& group,
                 int64_t divisor, Shape result)
      : kernels_(kernels),
        kind_(kind),
        rows_(group.length),
        // The blocks' results pass between cores, so they should be few.
        block_rows_(std::clamp<int64_t>(DivideUp(rows_, 16), 32, kLongestSum)),
        columns_(group.inner),
        divisor_(divisor),
        result_(std::move(result)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    const Tensor& input = *inputs[0];
    output = {DataType::kFloat, result_};
    output.shape[0] = input.shape[0];
    const Shape shape = {output.Size() / columns_, DivideUp(rows_, block_rows_), columns_};
    return {[=, &input, &output, table = Table<float>(ElementCount(shape)),
             parts = Tensor{DataType::kFloat, shape},
             group = AxisGroup(shape, 1, 2)](const Workers& workers) mutable {
      parts.data = table.data();
      ReduceBlocks(workers, input.As<float>(), group, table.data());
      ForEachRange(workers, group.outer, group.length * columns_,
                   [&](int64_t i, int64_t end, uint8_t*) {
                     for (; i < end; ++i) ReduceBlock(kind_, group, divisor_, parts, i, output);
                   });
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

  std::unique_ptr<Layer> OverRowSums(const Shape& images) const override {
    if (kind_ != Reduction::kSum || rows_ != images[1] * images[2] || columns_ != images[3] ||
        images[2] > kLongestSum) {
      return nullptr;
    }
    const AxisGroup rows({images[0], images[1], columns_}, 1, 2);
    return std::make_unique<PixelReduction>(kernels_, kind_, rows, divisor_, result_);
  }

 private:
  static constexpr int64_t kLongestSum = 512;  // In float, a longer one would lose digits.

  void ReduceBlocks(const Workers& workers, const float* input, const AxisGroup& blocks,
                    float* parts) const {
    ForEachRange(workers, blocks.outer * blocks.length, std::min(rows_, block_rows_) * columns_,
                 [&](int64_t i, int64_t end, uint8_t*) {
                   for (; i < end; ++i) {
                     const int64_t first = i % blocks.length * block_rows_;
                     const float* block = input + (i / blocks.length * rows_ + first) * columns_;
                     ReduceRows(block, std::min(rows_ - first, block_rows_), parts + i * columns_);
                   }
                 });
  }

  void ReduceRows(const float* input, int rows, float* output) const {
    if (kind_ == Reduction::kSum) return kernels_.sum_rows(input, rows, columns_, output);
    kernels_.extremes_of_columns(kind_ == Reduction::kMin, input, rows, columns_, output);
  }

  const FloatKernels& kernels_;
  Reduction kind_;
  int64_t rows_, block_rows_, columns_, divisor_;
  Shape result_;
};

}  // namespace

std::unique_ptr<Layer> MakePixelReduction(const Kernels& kernels, Reduction kind,
                                          const AxisGroup& group, int64_t divisor,
                                          const Shape& result) {
  return std::make_unique<PixelReduction>(kernels.floats, kind, group, divisor, result);
}

}  // namespace graphpress

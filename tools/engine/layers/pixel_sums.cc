// A sum or a mean of floats over middle axes, as over an image's pixels. Threads add up blocks of
// rows in vectors, and the blocks' sums are then added in double precision.

#include "tools/engine/layers/operands.h"
#include "tools/engine/layers/reduction.h"

namespace graphpress {
namespace {

class PixelSums : public Layer {
 public:
  PixelSums(const Kernels& kernels, const AxisGroup& group, int64_t divisor, Shape result)
      : sum_rows_(kernels.floats.sum_rows),
        rows_(group.length),
        // The blocks' sums pass between cores, so they should be few. A long one would lose digits.
        block_rows_(std::clamp<int64_t>(DivideUp(rows_, 16), 32, 512)),
        columns_(group.inner),
        divisor_(divisor),
        result_(std::move(result)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    const Tensor& input = *inputs[0];
    output = {DataType::kFloat, result_};
    output.shape[0] = input.shape[0];
    const Shape shape = {output.Size() / columns_, DivideUp(rows_, block_rows_), columns_};
    return {[=, &input, &output, table = Table<float>(ElementCount(shape)),
             sums = Tensor{DataType::kFloat, shape},
             group = AxisGroup(shape, 1, 2)](const Workers& workers) mutable {
      sums.data = table.data();
      SumBlocks(workers, input.As<float>(), group, table.data());
      ForEachRange(workers, group.outer, group.length * columns_,
                   [&](int64_t i, int64_t end, uint8_t*) {
                     for (; i < end; ++i)
                       ReduceBlock(Reduction::kSum, group, divisor_, sums, i, output);
                   });
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  void SumBlocks(const Workers& workers, const float* input, const AxisGroup& blocks,
                 float* sums) const {
    ForEachRange(workers, blocks.outer * blocks.length, std::min(rows_, block_rows_) * columns_,
                 [&](int64_t i, int64_t end, uint8_t*) {
                   for (; i < end; ++i) {
                     const int64_t first = i % blocks.length * block_rows_;
                     sum_rows_(input + (i / blocks.length * rows_ + first) * columns_,
                               std::min(rows_ - first, block_rows_), columns_, sums + i * columns_);
                   }
                 });
  }

  decltype(FloatKernels::sum_rows) sum_rows_;
  int64_t rows_, block_rows_, columns_, divisor_;
  Shape result_;
};

}  // namespace

std::unique_ptr<Layer> MakePixelSums(const Kernels& kernels, const AxisGroup& group,
                                     int64_t divisor, const Shape& result) {
  return std::make_unique<PixelSums>(kernels, group, divisor, result);
}

}  // namespace graphpress

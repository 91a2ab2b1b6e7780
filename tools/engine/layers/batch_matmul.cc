// Products of two float tensors that are both computed at run time, as attention's are.

#include "tools/engine/layers/broadcast.h"
#include "tools/engine/layers/layers.h"

namespace graphpress {
namespace {

// Enough to repay laying out the second operand, which each task does for itself.
constexpr int kBlockRows = 192;
constexpr int64_t kBlockBytes = 64 << 10;       // Of the second operand, which every few rows read.
constexpr int64_t kMultiplyAddsPerElement = 8;  // That take as long as one element of simple work.

// The last two axes of an operand.
struct Matrix {
  Matrix(const Shape& shape, bool transposed)
      : rows(shape[CheckAxis(-2, shape)]), columns(shape.back()), row_stride(columns) {
    if (transposed) std::swap(rows, columns), std::swap(row_stride, column_stride);
  }

  int64_t rows, columns, row_stride, column_stride = 1;
};

// A transposed matrix is turned in squares of four by four: interleaving twice does that.
void CopyColumns(const Matrix& matrix, const float* from, int columns, float* __restrict to,
                 int64_t pitch) {
  typedef float Four __attribute__((vector_size(16), aligned(4), may_alias));
  const int64_t stride = matrix.column_stride;
  const int64_t turned_rows = matrix.row_stride == 1 ? matrix.rows / 4 * 4 : 0;
  const int turned_columns = columns / 4 * 4;
  for (int column = 0; column < turned_columns; column += 4) {
    for (int64_t row = 0; row < turned_rows; row += 4) {
      Four x[4];
      for (int i = 0; i < 4; ++i)
        x[i] = *reinterpret_cast<const Four*>(from + (column + i) * stride + row);
      for (int turn = 0; turn < 2; ++turn) {
        const Four a = x[0], b = x[1], c = x[2], d = x[3];
        x[0] = Four{a[0], c[0], a[1], c[1]}, x[1] = Four{a[2], c[2], a[3], c[3]};
        x[2] = Four{b[0], d[0], b[1], d[1]}, x[3] = Four{b[2], d[2], b[3], d[3]};
      }
      for (int i = 0; i < 4; ++i) *reinterpret_cast<Four*>(to + (row + i) * pitch + column) = x[i];
    }
  }
  for (int64_t row = 0; row < matrix.rows; ++row) {
    for (int column = row < turned_rows ? turned_columns : 0; column < columns; ++column) {
      to[row * pitch + column] = from[row * matrix.row_stride + column * stride];
    }
  }
}

class BatchMatMul : public Layer {
 public:
  explicit BatchMatMul(const LayerSource& source)
      : kernels_(source.kernels.floats),
        transposes_a_(source.node.Bool("adj_x")),
        transposes_b_(source.node.Bool("adj_y")),
        scale_(FiniteFloat(source.node, "scale")) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats, Role::kFloats});
    const Shape &a_shape = inputs[0]->shape, &b_shape = inputs[1]->shape;
    const Matrix a(a_shape, transposes_a_), b(b_shape, transposes_b_);
    Require(a.columns == b.rows, "shapes ", a_shape, " and ", b_shape, " cannot be multiplied");
    const Broadcast batch({a_shape.begin(), a_shape.end() - 2},
                          {b_shape.begin(), b_shape.end() - 2});
    output = {DataType::kFloat, batch.shape()};
    output.shape.insert(output.shape.end(), {a.rows, b.columns});
    const int64_t blocks = DivideUp(a.rows, kBlockRows),
                  tasks = ElementCount(batch.shape()) * blocks;
    const int64_t work = std::min<int64_t>(a.rows, kBlockRows) * b.rows * b.columns;
    const auto run = [=, &output](const Workers& workers) {
      const auto multiply = [&](int64_t task, int64_t end, uint8_t* scratch) {
        for (; task < end; ++task) {
          const int64_t index = task / blocks, row = task % blocks * kBlockRows;
          batch.ForEachRun(index, index + 1, [&](int64_t, int64_t a_index, int64_t b_index, int) {
            const float* a_rows =
                inputs[0]->As<float>() + a_index * a.rows * a.columns + row * a.row_stride;
            MultiplyBlock(a, a_rows, std::min<int64_t>(a.rows - row, kBlockRows), b,
                          inputs[1]->As<float>() + b_index * b.rows * b.columns,
                          output.As<float>() + (index * a.rows + row) * b.columns,
                          reinterpret_cast<float*>(scratch));
          });
        }
      };
      ForEachRange(workers, tasks, work / kMultiplyAddsPerElement, multiply);
    };
    return {run, uint64_t(b.rows * BlockColumns(b)) * sizeof(float), output.Size() * b.rows};
  }

 private:
  int64_t BlockColumns(const Matrix& b) const {
    const int64_t fitting = DivideUp(kBlockBytes / sizeof(float), std::max<int64_t>(b.rows, 1));
    return RoundUp(std::min(b.columns, fitting), kernels_.panel_columns);
  }

  void MultiplyBlock(const Matrix& a, const float* a_rows, int rows, const Matrix& b,
                     const float* b_values, float* output, float* scratch) const {
    const int width = BlockColumns(b), depth = b.rows;
    for (int64_t first = 0; first < b.columns; first += width) {
      const int columns = std::min<int64_t>(b.columns - first, width);
      const float* block = b_values + first * b.column_stride;
      if (b.column_stride != 1 || b.columns != width) {
        if (columns < width) std::fill_n(scratch, int64_t{depth} * width, 0.0f);
        CopyColumns(b, block, columns, scratch, width);
        block = scratch;
      }
      kernels_.gemm({a_rows, ptrdiff_t(a.row_stride), ptrdiff_t(a.column_stride), block, width,
                     rows, depth, columns, scale_, output + first, ptrdiff_t(b.columns)});
    }
  }

  const FloatKernels& kernels_;
  bool transposes_a_, transposes_b_;
  float scale_;
};

}  // namespace

std::unique_ptr<Layer> MakeBatchMatMul(const LayerSource& source) {
  return std::make_unique<BatchMatMul>(source);
}

}  // namespace graphpress

// Looks ids up in a table of int8 rows, each with a scale of its own.

#include <cmath>

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/numbers.h"
#include "tools/engine/layers/operands.h"
#include "tools/engine/threads/cache_lines.h"

namespace graphpress {
namespace {

class Embedding : public Layer {
 public:
  explicit Embedding(const LayerSource& source)
      : kernels_(source.kernels),
        shape_(source.constants[0]->shape),
        scales_(*source.constants[1], "row_scales") {
    const Tensor& table = *source.constants[0];
    CheckType(table, DataType::kInt8, "the table");
    Require(shape_.size() == 2, "the table must have 2 sizes, not ", shape_);
    const bool is_transposed = source.node.BoolOr("transposed", false);
    if (is_transposed) std::swap(shape_[0], shape_[1]);
    scales_.Check({shape_[0]});
    codes_ = Buffer(table.Size());
    if (is_transposed) {
      Transpose(table.As<uint8_t>());
    } else {
      std::transform(table.As<uint8_t>(), table.As<uint8_t>() + table.Size(), codes_.data(),
                     [](uint8_t weight) { return weight ^ kZeroPoint; });
    }
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = LookedUpRows(inputs, shape_[1]);
    const Tensor& ids = *inputs[0];
    return {[this, &ids, &output](const Workers& workers) {
      const int64_t count = ids.Size(), length = shape_[1];
      CheckIds(ids, shape_[0]);
      ForEachRange(workers, count, length, [&](int64_t i, int64_t end, uint8_t*) {
        for (; i < end; ++i) {
          // A table is far larger than the caches, and the CPU cannot foresee its rows.
          if (i + kRowsAhead < end)
            FetchSoon(codes_.data() + IntAt(ids, i + kRowsAhead) * length, length);
          const int64_t id = IntAt(ids, i);
          kernels_.rescale(
              {codes_.data() + id * length, kZeroPoint, scales_[id]}, 0, length,
              {output.As<float>() + i * length, ActivationFormat::kFloats, -INFINITY, INFINITY});
        }
      });
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  static constexpr int kZeroPoint = 128, kRowsAhead = 4;

  // A few rows at a time, so that they stay in the cache.
  void Transpose(const uint8_t* columns) {
    constexpr int64_t kRowsAtOnce = 64;
    const int64_t rows = shape_[0], length = shape_[1];
    for (int64_t first = 0; length && first < rows; first += kRowsAtOnce) {
      const int64_t end = std::min(first + kRowsAtOnce, rows);
      for (int64_t column = 0; column < length; ++column) {
        for (int64_t row = first; row < end; ++row) {
          codes_.data()[row * length + column] = columns[column * rows + row] ^ kZeroPoint;
        }
      }
    }
  }

  const Kernels& kernels_;
  Shape shape_;
  ChannelValues scales_;
  Buffer codes_;
};

}  // namespace

std::unique_ptr<Layer> MakeEmbedding(const LayerSource& source) {
  return std::make_unique<Embedding>(source);
}

}  // namespace graphpress

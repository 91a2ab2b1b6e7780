// Add and Mul, with NumPy's broadcasting.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

// Walks the output in runs along which each operand is either contiguous or one repeated code.
class Broadcast {
 public:
  Broadcast(const Shape& a, const Shape& b) {
    int64_t strides[2] = {1, 1};
    for (size_t back = 1; back <= std::max(a.size(), b.size()); ++back) {
      const int64_t sizes[2] = {back <= a.size() ? a[a.size() - back] : 1,
                                back <= b.size() ? b[b.size() - back] : 1};
      Require(sizes[0] == sizes[1] || sizes[0] == 1 || sizes[1] == 1, "shapes ", ToString(a),
              " and ", ToString(b), " do not broadcast");
      const Dimension next = {sizes[0] == 1 ? sizes[1] : sizes[0],
                              {sizes[0] == 1 ? 0 : strides[0], sizes[1] == 1 ? 0 : strides[1]}};
      shape_.insert(shape_.begin(), next.size);
      ElementCount(shape_);
      for (int i = 0; i < 2; ++i) strides[i] *= sizes[i];
      if (next.size == 1) continue;
      if (!dimensions_.empty() && !dimensions_.back().strides[0] == !next.strides[0] &&
          !dimensions_.back().strides[1] == !next.strides[1]) {
        dimensions_.back().size *= next.size;
      } else {
        dimensions_.push_back(next);
      }
    }
    if (dimensions_.empty()) dimensions_.push_back({1, {1, 1}});
  }

  const Shape& shape() const { return shape_; }
  int64_t run_length() const { return dimensions_[0].size; }

  // The operand's codes for `count` outputs of one run, from `index` on.
  const uint8_t* Codes(int operand, const uint8_t* codes, int64_t index, int count,
                       uint8_t* scratch) const {
    for (const Dimension& dimension : dimensions_) {
      codes += index % dimension.size * dimension.strides[operand];
      index /= dimension.size;
    }
    if (dimensions_[0].strides[operand]) return codes;
    std::memset(scratch, *codes, count);  // At most one operand repeats, so one scratch serves.
    return scratch;
  }

 private:
  struct Dimension {
    int64_t size;
    int64_t strides[2];
  };
  Shape shape_;
  std::vector<Dimension> dimensions_;  // Innermost first.
};

class Binary : public Layer {
 public:
  Binary(const LayerSource& source, bool multiplies)
      : kernel_(multiplies ? source.kernels.multiply : source.kernels.add),
        multiplies_(multiplies),
        format_(source.node) {}

  Step Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kCodes, Role::kQuantization, Role::kCodes, Role::kQuantization,
                         Role::kQuantization});
    const Broadcast broadcast(inputs[0]->shape, inputs[2]->shape);
    output = {format_.type(), broadcast.shape()};
    return {[this, inputs, broadcast, &output](const Workers& workers) {
              Run(workers, inputs, broadcast, output);
            },
            kElementsPerTask};
  }

  bool KeepsImagesApart(const Inputs& inputs) const override {
    const size_t a = inputs[0]->shape.size(), b = inputs[2]->shape.size();
    return a == b || std::min(a, b) < 2;
  }

 private:
  void Run(const Workers& workers, const Inputs& inputs, const Broadcast& broadcast,
           const Tensor& output) const {
    const Quantization a = Quantization::Read(*inputs[1]), b = Quantization::Read(*inputs[3]);
    const Quantization to = Quantization::Read(*inputs[4]);
    const float a_multiplier = a.scale / to.scale;
    const float b_multiplier = multiplies_ ? b.scale : b.scale / to.scale;
    const Output results = format_.For(output, to);
    const int64_t run = broadcast.run_length();
    ForEachRange(workers, output.Size(), 1, [&](int64_t i, int64_t end, uint8_t* scratch) {
      for (int count; i < end; i += count) {
        count = std::min(end - i, run - i % run);
        const uint8_t* a_codes = broadcast.Codes(0, inputs[0]->As<uint8_t>(), i, count, scratch);
        const uint8_t* b_codes = broadcast.Codes(1, inputs[2]->As<uint8_t>(), i, count, scratch);
        kernel_({a_codes, a.zero_point, a_multiplier}, {b_codes, b.zero_point, b_multiplier},
                to.zero_point, count, Advance(results, i));
      }
    });
  }

  decltype(Kernels::add) kernel_;
  bool multiplies_;
  OutputFormat format_;
};

}  // namespace

std::unique_ptr<Layer> MakeAdd(const LayerSource& source) {
  return std::make_unique<Binary>(source, false);
}

std::unique_ptr<Layer> MakeMul(const LayerSource& source) {
  return std::make_unique<Binary>(source, true);
}

}  // namespace graphpress

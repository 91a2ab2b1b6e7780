// Takes each value from one of two tensors, as a condition says.

#include "tools/engine/layers/broadcast.h"
#include "tools/engine/layers/elementwise.h"

namespace graphpress {
namespace {

constexpr int kOperands = 3;

typedef uint64_t TwoWords __attribute__((vector_size(16)));

struct Dimension {
  int64_t size;
  int64_t strides[kOperands];
};

// Innermost first. Neighbouring axes are joined where each operand repeats along both or neither.
std::vector<Dimension> Dimensions(const Inputs& inputs, const Shape& shape) {
  std::vector<Dimension> dimensions;
  int64_t strides[kOperands] = {1, 1, 1};
  for (size_t back = 1; back <= shape.size(); ++back) {
    Dimension next = {shape[shape.size() - back], {}};
    if (next.size == 1) continue;
    bool joins = !dimensions.empty();
    for (int i = 0; i < kOperands; ++i) {
      const Shape& own = inputs[i]->shape;
      if (back <= own.size() && own[own.size() - back] != 1) {
        next.strides[i] = strides[i];
        strides[i] *= next.size;
      }
      joins = joins && !next.strides[i] == !dimensions.back().strides[i];
    }
    joins ? void(dimensions.back().size *= next.size) : dimensions.push_back(next);
  }
  if (dimensions.empty()) dimensions.push_back({1, {1, 1, 1}});
  return dimensions;
}

template <typename Word>
void SelectRun(const Inputs& inputs, const int64_t* places, const int64_t* strides, int length,
               void* output) {
  typedef Word Bits __attribute__((may_alias));
  const uint8_t* __restrict condition = inputs[0]->As<uint8_t>() + places[0];
  const Bits* __restrict a = static_cast<const Bits*>(inputs[1]->data) + places[1];
  const Bits* __restrict b = static_cast<const Bits*>(inputs[2]->data) + places[2];
  Bits* __restrict to = static_cast<Bits*>(output);
  const auto choose = [](uint8_t holds, Word yes, Word no) { return holds ? yes : no; };
  // Floats are hot, mostly as scores that a mask replaces by one value.
  if (sizeof(Word) == sizeof(float) && strides[0] && strides[1]) {
    const Word one_b = *b;
    if (strides[2]) {
      for (int i = 0; i < length; ++i) to[i] = choose(condition[i], a[i], b[i]);
    } else {
      for (int i = 0; i < length; ++i) to[i] = choose(condition[i], a[i], one_b);
    }
  } else if (!strides[0] && strides[*condition ? 1 : 2]) {
    std::memcpy(to, *condition ? a : b, length * sizeof(Word));
  } else {
    for (int i = 0; i < length; ++i) {
      to[i] = choose(condition[i * strides[0]], a[i * strides[1]], b[i * strides[2]]);
    }
  }
}

class Select : public Layer {
 public:
  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    Require(inputs.size() == kOperands, "it has the wrong number of inputs");
    CheckType(*inputs[0], DataType::kBool, "the condition");
    CheckType(*inputs[2], inputs[1]->type, "the third input");
    const Broadcast values(inputs[1]->shape, inputs[2]->shape);
    output = {inputs[1]->type, Broadcast(inputs[0]->shape, values.shape()).shape()};
    const int bytes = ElementBytes(output.type);
    const auto select = bytes == 1   ? SelectRun<uint8_t>
                        : bytes == 2 ? SelectRun<uint16_t>
                        : bytes == 4 ? SelectRun<uint32_t>
                        : bytes == 8 ? SelectRun<uint64_t>
                                     : SelectRun<TwoWords>;
    return {[=, dimensions = Dimensions(inputs, output.shape), &output](const Workers& workers) {
      const Dimension& inner = dimensions[0];
      ForEachRange(workers, output.Size(), 1, [&](int64_t index, int64_t end, uint8_t*) {
        for (int length; index < end; index += length) {
          int64_t places[kOperands] = {};
          uint32_t rest = index;
          for (const Dimension& dimension : dimensions) {
            const uint32_t at = rest % uint32_t(dimension.size);
            for (int i = 0; i < kOperands; ++i) places[i] += at * dimension.strides[i];
            rest /= uint32_t(dimension.size);
          }
          length = std::min(end - index, inner.size - uint32_t(index) % uint32_t(inner.size));
          select(inputs, places, inner.strides, length, output.As<char>() + index * bytes);
        }
      });
    }};
  }
};

}  // namespace

std::unique_ptr<Layer> MakeSelect() { return std::make_unique<Select>(); }

}  // namespace graphpress

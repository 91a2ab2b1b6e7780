// What the translator of an op works with: one node, its inputs, and ways to add layers.

#ifndef GRAPHPRESS_TOOLS_RUNTIME_TRANSLATION_H_
#define GRAPHPRESS_TOOLS_RUNTIME_TRANSLATION_H_

#include <map>

#include "tools/engine/layers/operands.h"
#include "tools/runtime/builder.h"

namespace graphpress {

// Of a list of axes or sizes, and so of a node's outputs.
constexpr int64_t kMaxParts = 65536;

// Of an int32 or int64 tensor, which may be unaligned.
int64_t IntAt(const Tensor& tensor, int64_t index);

// Calls action(T()) for the C++ type of an element.
template <typename Action>
void WithType(DataType type, const Action& action) {
  switch (type) {
    case DataType::kFloat:
      return action(float());
    case DataType::kInt32:
      return action(int32_t());
    case DataType::kInt64:
      return action(int64_t());
    case DataType::kInt8:
      return action(int8_t());
    default:
      return action(uint8_t());
  }
}

struct Translation {
  using Work = std::function<void(const Inputs& inputs, const Tensor& output, const Workers&)>;

  Value* operator[](size_t input) const;
  const Shape& ShapeOf(size_t input) const { return (*this)[input]->tensor.shape; }

  // These throw unless the input is a constant.
  const Tensor& Constant(size_t input) const;
  Shape Ints(size_t input) const;
  int64_t Int(size_t input) const;
  std::vector<float> Floats(size_t input) const;

  Value* IntConstant(DataType type, const Shape& shape, const Shape& values) const;

  // Adds one of the engine's own layers, with the attributes of `attributes`.
  Value* Reuse(std::string_view op, const Node& attributes, const Values& from) const;
  // Adds a layer whose result has a known type and shape.
  Value* Compute(const Tensor& result, const Values& from, Work work, bool in_place = false) const;
  Value* Reshaped(Value* value, const Shape& shape) const;

  const Node& node;
  Values inputs;
  Builder& builder;
  const Kernels& kernels;
};

// Returns the node's outputs, or as many of the first as it can give.
using Translator = std::function<Values(const Translation&)>;
using Translators = std::map<std::string, Translator, std::less<>>;

// One file under ops/ has each of these.
Translators ArithmeticOps();
Translators ConstantOps();
Translators FilterOps();
Translators MovingOps();
Translators ReductionOps();
Translators SlicingOps();

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_RUNTIME_TRANSLATION_H_

// What the translator of an op works with: one node, its inputs, and ways to add layers.

#ifndef GRAPHPRESS_TOOLS_ENGINE_OPS_TRANSLATION_H_
#define GRAPHPRESS_TOOLS_ENGINE_OPS_TRANSLATION_H_

#include "tools/engine/layers/operands.h"
#include "tools/engine/layers/rearrangement.h"
#include "tools/engine/ops/builder.h"

namespace graphpress {

// Of a list of axes or sizes, and so of a node's outputs.
constexpr int64_t kMaxParts = 65536;

// The sizes of the axes [first, end).
Shape Axes(const Shape& shape, size_t first, size_t end = kMaxRank + 1);
Shape AxisNumbers(size_t rank);  // 0, 1, 2 and so on.
Shape Concatenated(Shape first, const Shape& second);

struct Translation {
  using Work = std::function<void(const Inputs& inputs, const Tensor& output, const Workers&)>;

  Value* operator[](size_t input) const;
  const Shape& ShapeOf(size_t input) const { return (*this)[input]->tensor.shape; }
  DataType TypeOf(size_t input) const { return (*this)[input]->tensor.type; }

  // These are for the inputs that the op is Reading.
  const Tensor& Constant(size_t input) const;
  Shape Ints(size_t input) const;
  int64_t Int(size_t input) const;
  double Real(size_t input) const;
  std::vector<float> Floats(size_t input) const;

  Value* IntConstant(DataType type, const Shape& shape, const Shape& values) const;
  Value* IntList(const Shape& values) const;
  Value* Counting(int64_t count) const;  // The int64s from 0 up to `count`.
  Value* Scalar(DataType type, double value) const;

  Value* Add(std::shared_ptr<const Layer> layer, const Values& from) const;
  // Adds a layer whose result has a known type and shape.
  Value* Compute(const Tensor& result, const Values& from, Work work) const;
  // Adds the layer of one of our own ops, with the attributes of `attributes`.
  Value* Reuse(std::string_view op, const Node& attributes, const Values& from) const;
  // Translates another op in this node's place, and returns its first output.
  Value* Apply(std::string_view op, const Values& from, const Node& attributes = Node()) const;

  // Each of these adds no layer if it would change nothing.
  Value* Cast(Value* value, DataType type) const;
  Value* Widened(Value* value) const;  // To doubles, int64s or complex128.
  Value* Reshaped(Value* value, const Shape& shape) const;
  Value* Transposed(Value* value, const Shape& order) const;
  Value* Broadcasted(Value* value, const Shape& shape) const;
  // With zeros, before and after each axis.
  Value* Padded(Value* value, const Shape& paddings) const;

  // The result's elements are those at the sums of one offset from each of `axes`, in order.
  Value* Picked(Value* value, std::vector<Offsets> axes, const Shape& shape) const;

  const Op& op;
  const Node& node;    // It has the attributes.
  const Node& origin;  // The graph's own node, which names the layers.
  Values inputs;
  Builder& builder;
  const Kernels& kernels;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_TRANSLATION_H_

#include "tools/engine/ops/translation.h"

#include <numeric>

#include "tools/engine/layers/elementwise.h"

namespace graphpress {
namespace {

class FixedLayer : public Layer {
 public:
  FixedLayer(const Tensor& result, Translation::Work work)
      : result_{result.type, result.shape}, work_(std::move(work)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = result_;
    return {[this, inputs, &output](const Workers& workers) { work_(inputs, output, workers); }};
  }

 private:
  Tensor result_;
  Translation::Work work_;
};

class Picks : public Rearrangement {
 public:
  Picks(std::vector<Offsets> axes, Shape shape)
      : axes_(std::move(axes)), shape_(std::move(shape)) {}

 private:
  Shape OutputShape(const Shape&) const override { return shape_; }
  std::vector<Offsets> Axes(const Shape&, const Shape&) const override { return axes_; }

  std::vector<Offsets> axes_;
  Shape shape_;
};

}  // namespace

Shape Axes(const Shape& shape, size_t first, size_t end) {
  end = std::min(end, shape.size());
  return {shape.begin() + std::min(first, end), shape.begin() + end};
}

Shape AxisNumbers(size_t rank) {
  Shape numbers(rank);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

Shape Concatenated(Shape first, const Shape& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Value* Translation::operator[](size_t input) const {
  Require(input < inputs.size(), "it has too few inputs");
  return inputs[input];
}

const Tensor& Translation::Constant(size_t input) const {
  Require((*this)[input]->constant != nullptr, "input ", input, " must be a constant");
  return inputs[input]->Load();
}

Shape Translation::Ints(size_t input) const {
  const Tensor& tensor = Constant(input);
  Require(tensor.Size() <= kMaxParts, "input ", input, " lists over ", kMaxParts, " sizes");
  Shape values(tensor.Size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = IntAt(tensor, i);
  return values;
}

int64_t Translation::Int(size_t input) const {
  Require(Constant(input).Size() == 1, "input ", input, " must be one number");
  return IntAt(Constant(input), 0);
}

double Translation::Real(size_t input) const {
  Require(Constant(input).Size() == 1, "input ", input, " must be one number");
  double value;
  LoadAs(Constant(input), 0, 1, &value);
  return value;
}

std::vector<float> Translation::Floats(size_t input) const {
  CheckType(Constant(input), DataType::kFloat, "a constant input");
  MemoryLimit::Count(Constant(input).Bytes());
  return CopyValues<float>(Constant(input));
}

Value* Translation::IntConstant(DataType type, const Shape& shape, const Shape& values) const {
  Value* result = builder.NewConstant(type, shape);
  StoreFrom(values.data(), values.size(), result->tensor, 0);
  return result;
}

Value* Translation::IntList(const Shape& values) const {
  return IntConstant(DataType::kInt64, {static_cast<int64_t>(values.size())}, values);
}

Value* Translation::Counting(int64_t count) const {
  return Apply("Range", {IntList({0}), IntList({count}), IntList({1})});
}

Value* Translation::Scalar(DataType type, double value) const {
  Value* result = builder.NewConstant(type, {});
  StoreFrom(&value, 1, result->tensor, 0);
  return result;
}

Value* Translation::Add(std::shared_ptr<const Layer> layer, const Values& from) const {
  return builder.Add(origin, std::move(layer), from);
}

Value* Translation::Compute(const Tensor& result, const Values& from, Work work) const {
  return Add(std::make_shared<FixedLayer>(result, std::move(work)), from);
}

Value* Translation::Reuse(std::string_view name, const Node& attributes, const Values& from) const {
  const LayerType& type = FindLayerType(name);
  type.CheckInputCount(from.size());
  Inputs constants;
  Values others;
  for (size_t i = 0; i < from.size(); ++i) {
    type.IsConstant(i) ? constants.push_back(&from[i]->Load()) : others.push_back(from[i]);
  }
  return Add(type.Make({attributes, constants, kernels}), others);
}

Value* Translation::Apply(std::string_view name, const Values& from, const Node& attributes) const {
  const Op& other = *FindOp(name);
  // The caller may read an input again, so nothing may be fused into its layer.
  for (Value* input : from) input->open_readers += 2;
  const Values outputs = other.translate({other, attributes, origin, from, builder, kernels});
  for (Value* input : from) input->open_readers -= 2;
  return outputs[0];
}

Value* Translation::Cast(Value* value, DataType type) const {
  return value->tensor.type == type ? value : Add(MakeCast(type), {value});
}

Value* Translation::Widened(Value* value) const {
  if (Only(value->tensor.type) & kComplexes) return Cast(value, DataType::kComplex128);
  return Cast(value, IsFloating(value->tensor.type) ? DataType::kDouble : DataType::kInt64);
}

Value* Translation::Reshaped(Value* value, const Shape& shape) const {
  if (value->tensor.shape == shape) return value;
  for (int64_t size : shape) Require(size >= -1 && size <= kMaxElements, "a size cannot be ", size);
  // Weights keep their packed forms.
  if (value->constant && !std::count(shape.begin(), shape.end(), -1) &&
      ElementCount(shape) == value->tensor.Size()) {
    Value* view = builder.AddConstant(value->constant);
    view->tensor.shape = shape;
    return view;
  }
  const Shape rank = {static_cast<int64_t>(shape.size())};
  return Reuse("Int8Reshape", Node(), {value, IntConstant(DataType::kInt32, rank, shape)});
}

Value* Translation::Transposed(Value* value, const Shape& order) const {
  bool is_same = order.size() == value->tensor.shape.size();
  for (size_t axis = 0; axis < order.size(); ++axis) is_same &= order[axis] == int64_t(axis);
  return is_same ? value : Reuse("Int8Transpose", Node().SetInts("perm", order), {value});
}

Value* Translation::Broadcasted(Value* value, const Shape& shape) const {
  const Shape& own = value->tensor.shape;
  if (own == shape) return value;
  ElementCount(shape);
  Require(own.size() <= shape.size(), "shape ", own, " does not broadcast to ", shape);
  const Shape from = Concatenated(Shape(shape.size() - own.size(), 1), own);
  const Shape strides = Rearrangement::Strides(from);
  std::vector<Offsets> axes;
  for (size_t i = 0; i < shape.size(); ++i) {
    Require(from[i] == 1 || from[i] == shape[i], "shape ", own, " does not broadcast to ", shape);
    axes.emplace_back(shape[i], from[i] == 1 ? 0 : strides[i]);
  }
  return Picked(value, std::move(axes), shape);
}

Value* Translation::Padded(Value* value, const Shape& paddings) const {
  if (paddings == Shape(2 * value->tensor.shape.size())) return value;
  Value* result = Reuse("Int8Pad", Node().SetInts("paddings", paddings), {value});
  if (result->producer) result->producer->zero_paddings = paddings;
  return result;
}

Value* Translation::Picked(Value* value, std::vector<Offsets> axes, const Shape& shape) const {
  return Add(std::make_shared<Picks>(std::move(axes), shape), {value});
}

}  // namespace graphpress

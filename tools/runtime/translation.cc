#include "tools/runtime/translation.h"

namespace graphpress {
namespace {

class FixedLayer : public Layer {
 public:
  FixedLayer(const Tensor& result, Translation::Work work, bool in_place)
      : result_{result.type, result.shape}, work_(std::move(work)), in_place_(in_place) {}

  Step Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = result_;
    return {[this, inputs, &output](const Workers& workers) { work_(inputs, output, workers); }, 0,
            0, in_place_};
  }

 private:
  Tensor result_;
  Translation::Work work_;
  bool in_place_;
};

template <typename T>
T ReadAt(const Tensor& tensor, int64_t index) {
  T value;
  std::memcpy(&value, tensor.As<char>() + index * sizeof value, sizeof value);
  return value;
}

}  // namespace

int64_t IntAt(const Tensor& tensor, int64_t index) {
  if (tensor.type == DataType::kInt64) return ReadAt<int64_t>(tensor, index);
  CheckType(tensor, DataType::kInt32, "an index or size");
  return ReadAt<int32_t>(tensor, index);
}

Value* Translation::operator[](size_t input) const {
  Require(input < inputs.size(), "it has too few inputs");
  return inputs[input];
}

const Tensor& Translation::Constant(size_t input) const {
  Require((*this)[input]->is_constant, "input '", node.inputs[input],
          "' depends on the values that are fed, but the engine needs a constant there");
  return inputs[input]->tensor;
}

Shape Translation::Ints(size_t input) const {
  Require(Constant(input).Size() <= kMaxParts, "input ", input, " lists over ", kMaxParts,
          " sizes");
  Shape values(Constant(input).Size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = IntAt(inputs[input]->tensor, i);
  return values;
}

int64_t Translation::Int(size_t input) const {
  Require(Constant(input).Size() == 1, "input '", node.inputs[input], "' must be one number");
  return IntAt(Constant(input), 0);
}

std::vector<float> Translation::Floats(size_t input) const {
  CheckType(Constant(input), DataType::kFloat, "a constant input");
  MemoryLimit::Count(Constant(input).Bytes());
  return CopyValues<float>(Constant(input));
}

Value* Translation::IntConstant(DataType type, const Shape& shape, const Shape& values) const {
  Value* result = builder.NewConstant(type, shape);
  WithType(type, [&](auto zero) {
    std::copy(values.begin(), values.end(), result->tensor.As<decltype(zero)>());
  });
  return result;
}

Value* Translation::Reuse(std::string_view op, const Node& attributes, const Values& from) const {
  const LayerType& type = FindLayerType(op);
  type.CheckInputCount(from.size());
  Inputs constants;
  Values others;
  for (size_t i = 0; i < from.size(); ++i) {
    Require(!type.IsConstant(i) || from[i]->is_constant, "input ", i, " must be a constant");
    type.IsConstant(i) ? constants.push_back(&from[i]->tensor) : others.push_back(from[i]);
  }
  return builder.Add(node, type.Make({attributes, constants, kernels}), others);
}

Value* Translation::Compute(const Tensor& result, const Values& from, Work work,
                            bool in_place) const {
  return builder.Add(node, std::make_unique<FixedLayer>(result, std::move(work), in_place), from);
}

Value* Translation::Reshaped(Value* value, const Shape& shape) const {
  if (value->tensor.shape == shape) return value;
  for (int64_t size : shape) {
    Require(size >= -1 && size <= kMaxElements, "a size cannot be ", size);
  }
  const Shape rank = {static_cast<int64_t>(shape.size())};
  return Reuse("Int8Reshape", Node(""), {value, IntConstant(DataType::kInt32, rank, shape)});
}

}  // namespace graphpress

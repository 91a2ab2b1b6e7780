#include "tools/engine/layers/operands.h"

#include <cmath>

namespace graphpress {

Quantization Quantization::Read(const Tensor& tensor) {
  const float scale = tensor.As<float>()[0], zero_point = tensor.As<float>()[1];
  Require(scale > 0 && std::isnormal(scale) && zero_point >= 0 && zero_point <= 255 &&
              zero_point == std::floor(zero_point),
          "a quantization is a positive scale and a whole zero point from 0 to 255, not [", scale,
          ", ", zero_point, "]");
  return {scale, static_cast<int32_t>(zero_point)};
}

void CheckType(const Tensor& tensor, DataType type, const char* name) {
  Require(tensor.type == type, name, " must be ", TypeName(type), ", not ", TypeName(tensor.type));
}

void CheckInputs(const Inputs& inputs, const std::vector<Role>& roles) {
  Require(inputs.size() == roles.size(), "it has the wrong number of inputs");
  for (size_t i = 0; i < roles.size(); ++i) {
    CheckType(*inputs[i], roles[i] == Role::kCodes ? DataType::kUint8 : DataType::kFloat,
              roles[i] == Role::kQuantization ? "a quantization" : "the input");
    if (roles[i] == Role::kQuantization && inputs[i]->shape != Shape{2}) {
      Fail("a quantization is [scale, zero point], not of shape ", ToString(inputs[i]->shape));
    }
  }
}

int CheckAxis(int64_t axis, const Shape& shape) {
  const int64_t rank = shape.size();
  Require(axis >= -rank && axis < rank, "shape ", ToString(shape), " has no axis ", axis);
  return axis < 0 ? axis + rank : axis;
}

OutputFormat::OutputFormat(const Node& node)
    : type_(node.Has("out_type") ? ToDataType(node.TypeNumber("out_type")) : DataType::kUint8) {
  Require(type_ == DataType::kUint8 || type_ == DataType::kFloat,
          "out_type must be uint8 or float32");
  const std::string_view name = node.Has("activation") ? node.String("activation") : "NONE";
  Require(name == "NONE" || name == "RELU" || name == "RELU6", "activation '", name,
          "' is not NONE, RELU or RELU6");
  activation_ = {name == "NONE" ? -INFINITY : 0, name == "RELU6" ? 6 : INFINITY};
}

Output OutputFormat::For(const Tensor& output, const Quantization& quantization) const {
  const float low = activation_.low / quantization.scale + quantization.zero_point;
  const float high = activation_.high / quantization.scale + quantization.zero_point;
  if (type_ == DataType::kFloat) return {output.data, true, low, high};
  return {output.data, false, std::max(low, 0.0f), std::min(high, 255.0f)};
}

}  // namespace graphpress

#include "tools/engine/layers/operands.h"

#include <cmath>

#include "tools/engine/layers/numbers.h"

namespace graphpress {

void CheckType(const Tensor& tensor, DataType type, const char* name) {
  Require(tensor.type == type, name, " must be ", TypeName(type), ", not ", TypeName(tensor.type));
}

void CheckInputs(const Inputs& inputs, const std::vector<Role>& roles) {
  Require(inputs.size() == roles.size(), "it has the wrong number of inputs");
  for (size_t i = 0; i < roles.size(); ++i) {
    if (roles[i] == Role::kAny) continue;
    const bool is_codes = roles[i] == Role::kCodes ||
                          (roles[i] == Role::kCodesOrFloats && inputs[i]->type == DataType::kUint8);
    CheckType(*inputs[i], is_codes ? DataType::kUint8 : DataType::kFloat,
              roles[i] == Role::kQuantization ? "a quantization" : "the input");
    if (roles[i] == Role::kQuantization && inputs[i]->shape != Shape{2}) {
      Fail("a quantization is [scale, zero point], not of shape ", inputs[i]->shape);
    }
  }
}

Tensor LookedUpRows(const Inputs& inputs, int64_t row_length) {
  Require(inputs.size() == 1, "it has the wrong number of inputs");
  if (inputs[0]->type != DataType::kInt64) CheckType(*inputs[0], DataType::kInt32, "the ids");
  Tensor rows = {DataType::kFloat, inputs[0]->shape};
  rows.shape.push_back(row_length);
  return rows;
}

void CheckIds(const Tensor& ids, int64_t rows) {
  for (int64_t i = 0, count = ids.Size(); i < count; ++i) {
    const int64_t id = IntAt(ids, i);
    Require(id >= 0 && id < rows, "id ", id, " is not in a table of ", rows, " rows");
  }
}

float FiniteFloat(const Node& node, const char* attribute) {
  const float value = node.Float(attribute);
  Require(std::isfinite(value), attribute, " cannot be ", value);
  return value;
}

Shape ReadPermutation(const Node& node, const char* attribute) {
  const Shape order = node.IntsIfAny(attribute);
  Require(order.size() <= kMaxRank, attribute, " has over ", kMaxRank, " axes");
  for (size_t axis = 0; axis < order.size(); ++axis) {
    Require(std::count(order.begin(), order.end(), axis) == 1, attribute, " ", order,
            " does not list each axis once");
  }
  return order;
}

int CheckAxis(int64_t axis, const Shape& shape) {
  const int64_t rank = shape.size();
  Require(axis >= -rank && axis < rank, "shape ", shape, " has no axis ", axis);
  return axis < 0 ? axis + rank : axis;
}

ChannelValues::ChannelValues(std::vector<float> values, const char* name)
    : values_(std::move(values)), name_(name) {
  Require(!values_.empty(), name, " is empty");
  MemoryLimit::Count(values_.size() * sizeof(float));  // Any number of layers can name one Const.
  for (float value : values_) Require(std::isfinite(value), name, " holds ", value);
}

ChannelValues::ChannelValues(const Tensor& tensor, const char* name)
    : ChannelValues((CheckType(tensor, DataType::kFloat, name), CopyValues<float>(tensor)), name) {}

ChannelValues::ChannelValues(const Node& node, const char* attribute, float if_absent)
    : ChannelValues(node.FloatsIfAny(attribute).empty() ? std::vector{if_absent}
                                                        : node.FloatsIfAny(attribute),
                    attribute) {}

void ChannelValues::Check(const Shape& shape) const {
  Require(size() == 1 || (!shape.empty() && size() == shape.back()), "shape ", shape,
          " does not have the ", size(), " channels of ", name_);
}

OutputFormat::OutputFormat(const Node& node, Activations allowed)
    : type_(node.Has("out_type") ? ToDataType(node.TypeNumber("out_type")) : DataType::kUint8),
      slopes_(node, "slopes", 0),
      gains_(node, "gains", 1) {
  Require(type_ == DataType::kUint8 || type_ == DataType::kFloat,
          "out_type must be uint8 or float32");
  const std::string_view name = node.StringOr("activation", "NONE");
  // In the order of Curve.
  constexpr std::string_view kCurves[] = {
      "NONE", "PRELU",     "SIGMOID",   "TANH",       "SWISH", "HARD_SIGMOID", "HARD_SWISH",
      "GELU", "GELU_TANH", "FAST_GELU", "FAST_SWISH", "ELU",   "SOFTPLUS",     "MISH"};
  const bool clamps = name == "RELU" || name == "RELU6";
  const auto* found = std::find(std::begin(kCurves), std::end(kCurves), clamps ? "NONE" : name);
  Require(found != std::end(kCurves), "activation '", name,
          "' is unknown to this release: upgrade graphpress");
  curve_ = static_cast<Curve>(found - kCurves);
  Require(name == "NONE" || allowed >= (clamps ? Activations::kClamps : Activations::kAll), node.op,
          " does not take activation '", name, "'");
  Require(curve_ != Curve::kNone || node.FloatsIfAny("gains").empty(), "activation '", name,
          "' takes no gains");
  activation_ = {clamps ? 0 : -INFINITY, name == "RELU6" ? 6 : INFINITY};
}

Output OutputFormat::For(const Tensor& output, const Quantization& quantization) const {
  const float low = activation_.low / quantization.scale + quantization.zero_point;
  const float high = activation_.high / quantization.scale + quantization.zero_point;
  if (output.type == DataType::kFloat) return {output.data, ActivationFormat::kFloats, low, high};
  return {output.data, ActivationFormat::kCodes, std::max(low, 0.0f), std::min(high, 255.0f)};
}

std::vector<int> AxesBehindRows(const Inputs& inputs, int rank, int axis) {
  if (axis == rank - 1) return {};
  std::vector<int> axes(inputs.size(), -1);
  axes[0] = axis;
  return axes;
}

int64_t ItemsPerTask(int64_t count, int64_t elements_each, int threads) {
  const int64_t most = DivideUp(kElementsPerTask, std::max<int64_t>(elements_each, 1));
  const int64_t tasks = DivideUp(count, most);
  if (tasks <= 1) return most;
  const int64_t items = DivideUp(count, tasks < threads ? tasks : RoundUp(tasks, threads));
  return elements_each == 1 ? RoundUp(items, kCacheLineBytes) : items;
}

void CopyUnlessThere(const Workers& workers, const Tensor& from, void* to) {
  if (to == from.data) return;
  ForEachRange(workers, DivideUp(from.Bytes(), 4), 1, [&](size_t first, size_t end, uint8_t*) {
    std::memcpy(static_cast<char*>(to) + 4 * first, from.As<char>() + 4 * first,
                std::min(4 * end, from.Bytes()) - 4 * first);
  });
}

Execution Unchanged(const Tensor& input, const Tensor& output) {
  Execution execution = Execution::InPlace(
      [&input, &output](const Workers& workers) { CopyUnlessThere(workers, input, output.data); });
  execution.is_view = true;
  return execution;
}

}  // namespace graphpress

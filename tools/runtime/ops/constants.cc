// The ops whose results are known once shapes are.

#include <cmath>

#include "tools/runtime/translation.h"

namespace graphpress {
namespace {

// Field numbers of TensorProto.
enum Field { kFloats = 5, kInts = 7, kInt64s = 10, kBools = 11 };

// Listed values may stop early, and the last then stands for the rest.
template <typename Listed>
void FillFrom(const std::vector<Listed>& listed, const Tensor& tensor) {
  const size_t size = tensor.Size(), count = std::min(listed.size(), size);
  WithType(tensor.type, [&](auto zero) {
    auto* values = tensor.As<decltype(zero)>();
    std::copy_n(listed.begin(), count, values);
    std::fill(values + count, values + size, count ? values[count - 1] : zero);
  });
}

Values Const(const Translation& t) {
  const Tensor view = t.node.TensorOf("value");
  if (view.data) return {t.builder.AddConstant(view)};
  const Message proto = t.node.TensorProtoOf("value");
  Value* value = t.builder.NewConstant(view.type, view.shape);
  if (view.type == DataType::kFloat) {
    FillFrom(proto.Floats(kFloats), value->tensor);
  } else {
    const bool is_bool = view.type == DataType::kBool, is_long = view.type == DataType::kInt64;
    FillFrom(proto.Ints(is_bool ? kBools : is_long ? kInt64s : kInts), value->tensor);
  }
  return {value};
}

Values Sizes(const Translation& t, const Shape& shape, const Shape& values) {
  const bool has_type = t.node.Has("out_type");
  return {t.IntConstant(has_type ? ToDataType(t.node.TypeNumber("out_type")) : DataType::kInt32,
                        shape, values)};
}

Values Count(const Translation& t) {
  const int64_t first = t.Int(0), end = t.Int(1), step = t.Int(2);
  const double count = step ? std::ceil((static_cast<double>(end) - first) / step) : -1;
  Require(count >= 0 && count <= kMaxElements, "there is no range from ", first, " to ", end,
          " by ", step);
  Value* range = t.builder.NewConstant(t[0]->tensor.type, {static_cast<int64_t>(count)});
  WithType(range->tensor.type, [&](auto zero) {
    auto* values = range->tensor.As<decltype(zero)>();
    for (uint64_t i = 0, size = count; i < size; ++i) values[i] = first + i * step;
  });
  return {range};
}

int64_t Rank(const Translation& t) { return t.ShapeOf(0).size(); }

}  // namespace

Translators ConstantOps() {
  return {{"Const", Const},
          {"Range", Count},
          {"Rank", [](const Translation& t) { return Sizes(t, {}, {Rank(t)}); }},
          {"Shape", [](const Translation& t) { return Sizes(t, {Rank(t)}, t.ShapeOf(0)); }},
          {"Size", [](const Translation& t) { return Sizes(t, {}, {t[0]->tensor.Size()}); }}};
}

}  // namespace graphpress

// The ops that work value by value. Most are just their line in elementwise_functions.cc.

#include <cmath>

#include "tools/engine/layers/elementwise.h"
#include "tools/engine/ops/complex.h"
#include "tools/engine/ops/fusion.h"

namespace graphpress {
namespace {

const ElementwiseFunction& FunctionOf(const Translation& t) {
  return *static_cast<const ElementwiseFunction*>(t.op.detail);
}

Values Plain(const Translation& t) {
  return {IsComplex(t[0]) ? ApplyComplexFunction(t, FunctionOf(t).op)
                          : t.Add(MakeElementwise(FunctionOf(t)), t.inputs)};
}

bool OnFloats(const Translation& t) { return t.TypeOf(0) == DataType::kFloat; }

Values Calculated(const Translation& t, const char* operation) {
  return {t.Reuse("Int8Arithmetic", Node().SetString("operation", operation), {t[0], t[1]})};
}

Values Add(const Translation& t) {
  if (!OnFloats(t)) return Plain(t);
  for (const int i : {0, 1}) {
    if (IsPerChannel(*t[i], *t[1 - i])) return {Offset(t, t[1 - i], t.Floats(i))};
  }
  Value* fused = AddedAsResidual(t, t[0], t[1]);
  return fused ? Values{fused} : Calculated(t, "ADD");
}

Values AddBias(const Translation& t) {
  if (t.node.StringOr("data_format", "NHWC") == "NHWC") return Add(t);
  Shape shape(Axes(t.ShapeOf(0), 2).size() + 1, 1);
  shape[0] = t[1]->tensor.Size();
  return {t.Apply("AddV2", {t[0], t.Reshaped(t[1], shape)})};
}

Values AddAll(const Translation& t) {
  Value* sum = t[0];
  for (size_t i = 1; i < t.inputs.size(); ++i) sum = t.Apply("AddV2", {sum, t[i]});
  return {sum};
}

Values Subtract(const Translation& t) {
  if (!OnFloats(t)) return Plain(t);
  if (!IsPerChannel(*t[1], *t[0])) return Calculated(t, "SUB");
  std::vector<float> offsets = t.Floats(1);
  for (float& offset : offsets) offset = -offset;
  return {Offset(t, t[0], offsets)};
}

Values Multiply(const Translation& t) {
  if (!OnFloats(t)) return Plain(t);
  for (const int i : {0, 1}) {
    Value* const other = t[1 - i];
    if (IsPerChannel(*t[i], *other)) {
      const std::vector<float> factors = t.Floats(i);
      // TensorFlow's swish multiplies its input by 1.
      return {factors == std::vector{1.f} ? other : Multiplied(t, other, factors)};
    }
    const Operation* const before = t[i]->producer;
    if (before && before->is_sigmoid && before->inputs[0] == other) {
      return {t.Add(MakeCurve(t.kernels, Function::kSwish), {other})};
    }
  }
  return Calculated(t, "MUL");
}

Values Divide(const Translation& t) { return OnFloats(t) ? Calculated(t, "DIV") : Plain(t); }

// Norms and GELU raise to small powers, for which pow is far too slow.
Values Power(const Translation& t) {
  const bool is_one_number = OnFloats(t) && t[1]->constant && t.ShapeOf(1).empty();
  const double exponent = is_one_number ? t.Real(1) : 0;
  if (exponent != 2 && exponent != 3) return Plain(t);
  Value* square = t.Apply("Square", {t[0]});
  return {exponent == 2 ? square : t.Apply("Mul", {square, t[0]})};
}

// As in TensorFlow, a shift past the type's width is the largest there is.
Values Shift(const Translation& t) {
  const DataType type = t.TypeOf(1);
  Value* count =
      t.Apply("ClipByValue", {t[1], t.Scalar(type, 0), t.Scalar(type, 8 * ElementBytes(type) - 1)});
  return {t.Add(MakeElementwise(FunctionOf(t)), {t[0], count})};
}

Values Clip(const Translation& t) {
  return {t.Apply("Maximum", {t.Apply("Minimum", {t[0], t[2]}), t[1]})};
}

template <Function kFunction>
Values Curve(const Translation& t) {
  if (!OnFloats(t)) return Plain(t);
  Value* result = t.Add(MakeCurve(t.kernels, kFunction), {t[0]});
  if (result->producer) result->producer->is_sigmoid = kFunction == Function::kSigmoid;
  return {result};
}

Values Relu(const Translation& t) {
  const float high = std::string_view(t.op.name) == "Relu6" ? 6 : INFINITY;
  return OnFloats(t) ? Values{Clamped(t, t[0], {0, high})} : Plain(t);
}

Values LeakyRelu(const Translation& t) {
  const float slope = t.node.FloatOr("alpha", 0.2f);
  if (OnFloats(t)) return {t.Add(MakeLeakyRelu(slope), {t[0]})};
  Value* is_positive = t.Apply("Greater", {t[0], t.Scalar(t.TypeOf(0), 0)});
  return {t.Apply("SelectV2",
                  {is_positive, t[0], t.Apply("Mul", {t[0], t.Scalar(t.TypeOf(0), slope)})})};
}

// In the old Select, a vector of conditions picks whole rows.
Values SelectRows(const Translation& t) {
  Shape shape = t.ShapeOf(0);
  shape.resize(std::max(shape.size(), t.ShapeOf(1).size()), 1);
  return {t.Add(MakeSelect(), {t.Reshaped(t[0], shape), t[1], t[2]})};
}

Values Bitcast(const Translation& t) {
  const DataType type = StorageType(t.node.TypeNumber("type"));
  const int from = ElementBytes(t.TypeOf(0)), to = ElementBytes(type);
  Shape shape = t.ShapeOf(0);
  if (from > to) shape.push_back(from / to);
  if (from < to) {
    Require(!shape.empty() && shape.back() == to / from, "the last axis of ", shape, " must be ",
            to / from);
    shape.pop_back();
  }
  return {t.Compute({type, shape}, {t[0]},
                    [](const Inputs& inputs, const Tensor& output, const Workers&) {
                      std::memcpy(output.data, inputs[0]->data, output.Bytes());
                    })};
}

// Of quint8, as the transforms that shrink weights write it.
Values Dequantize(const Translation& t) {
  CheckType(t[0]->tensor, DataType::kUint8, "the input");
  const Shape& shape = t.ShapeOf(0);
  std::vector<float> lows = t.Floats(1), scales = t.Floats(2);
  const bool has_axis = t.node.IntOr("axis", -1) != -1;
  const int axis = has_axis ? CheckAxis(t.node.Int("axis"), shape) : 0;
  const size_t count = has_axis ? shape[axis] : 1;
  Require(lows.size() == count && scales.size() == count, "it needs ", count, " ranges");
  const bool is_on_grid = t.node.StringOr("mode", "") == "MIN_FIRST";
  for (size_t i = 0; i < count; ++i) {
    scales[i] = (scales[i] - lows[i]) / 255;
    if (is_on_grid && scales[i] != 0) lows[i] = std::round(lows[i] / scales[i]) * scales[i];
  }
  const int64_t run = ElementCount(Axes(shape, axis + has_axis));
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers&) {
    const uint8_t* codes = inputs[0]->As<uint8_t>();
    float *to = output.As<float>(), *end = to + output.Size();
    for (size_t i = 0; to != end; codes += run, i = (i + 1) % count) {
      to = std::transform(codes, codes + run, to,
                          [low = lows[i], scale = scales[i]](float x) { return x * scale + low; });
    }
  };
  return {t.Cast(t.Compute({DataType::kFloat, shape}, {t[0]}, work),
                 t.node.TypeOr("dtype", DataType::kFloat))};
}

// Rounds to a grid that is first moved so that it holds zero.
Values FakeQuantize(const Translation& t) {
  const bool has_inputs = t.inputs.size() > 1;
  const std::vector<float> lows = has_inputs ? t.Floats(1) : std::vector{t.node.FloatOr("min", -6)};
  const std::vector<float> highs = has_inputs ? t.Floats(2) : std::vector{t.node.FloatOr("max", 6)};
  const int64_t bits = t.node.IntOr("num_bits", 8), count = lows.size();
  Require(bits >= 2 && bits <= 16, "num_bits cannot be ", bits);
  Require(lows.size() == highs.size(), "min and max differ in length");
  const float first = t.node.BoolOr("narrow_range", false), last = (1 << bits) - 1;
  const auto list = [&] {
    return t.builder.NewConstant(DataType::kFloat, count == 1 ? Shape() : Shape{count});
  };
  Value *low = list(), *high = list(), *scale = list(), *inverse = list();
  for (int64_t i = 0; i < count; ++i) {
    const float range = highs[i] - lows[i], spacing = range / (last - first);
    const float zero_point =
        range ? std::round(std::clamp(first - lows[i] / spacing, first, last)) : 0;
    low->tensor.As<float>()[i] = (first - zero_point) * spacing;
    high->tensor.As<float>()[i] = (last - zero_point) * spacing;
    scale->tensor.As<float>()[i] = spacing;
    inverse->tensor.As<float>()[i] = range ? (last - first) / range : 0;
  }
  Value* value = t.Apply("Sub", {t.Apply("ClipByValue", {t[0], low, high}), low});
  value = t.Apply("AddV2", {t.Apply("Mul", {value, inverse}), t.Scalar(DataType::kFloat, 0.5)});
  return {t.Apply("AddV2", {t.Apply("Mul", {t.Apply("Floor", {value}), scale}), low})};
}

Values CheckNumerics(const Translation& t) {
  Value* are_finite = t.Apply("IsFinite", {t[0]});
  return {t.Compute(t[0]->tensor, {t[0], are_finite},
                    [](const Inputs& inputs, const Tensor& output, const Workers&) {
                      Require(!std::memchr(inputs[1]->data, 0, inputs[1]->Size()),
                              "its input holds NaN or infinity");
                      std::memcpy(output.data, inputs[0]->data, output.Bytes());
                    })};
}

Values WidenHalves(const Translation& t) {
  return {Only(t.TypeOf(0)) & kHalves ? t.Cast(t[0], DataType::kFloat) : t[0]};
}

Values NarrowFloats(const Translation& t) {
  return {OnFloats(t) ? t.Cast(t[0], StorageType(t.node.TypeNumber("T"))) : t[0]};
}

// These take the place of the plain loop, which they still use for rare types.
Op::Translate TranslatorOf(std::string_view op) {
  static constexpr std::pair<std::string_view, Op::Translate> kFaster[] = {
      {"AddV2", Add},
      {"Erf", Curve<Function::kErf>},
      {"Erfc", Curve<Function::kErfc>},
      {"LeftShift", Shift},
      {"Mul", Multiply},
      {"Pow", Power},
      {"RealDiv", Divide},
      {"Relu", Relu},
      {"Relu6", Relu},
      {"RightShift", Shift},
      {"Sigmoid", Curve<Function::kSigmoid>},
      {"Sub", Subtract},
      {"Tanh", Curve<Function::kTanh>}};
  for (const auto& [name, translate] : kFaster) {
    if (name == op) return translate;
  }
  return Plain;
}

}  // namespace

Ops ArithmeticOps() {
  Ops ops = {
      Op("AddN", AddAll).On(kNumbers | kComplexes),
      Op("Bitcast", Bitcast),
      Op("Cast",
         [](const Translation& t) {
           return Values{t.Cast(t[0], StorageType(t.node.TypeNumber("DstT")))};
         }),
      Op("CheckNumerics", CheckNumerics).On(kReals),
      Op("ClipByValue", Clip).On(kNumbers),
      Op("FakeQuantWithMinMaxArgs", FakeQuantize),
      Op("FakeQuantWithMinMaxVars", FakeQuantize).Reading({1, 2}),
      Op("FakeQuantWithMinMaxVarsPerChannel", FakeQuantize).Reading({1, 2}),
      Op("LeakyRelu", LeakyRelu).On(kReals),
      Op("Select", SelectRows),
      Op("SelectV2", [](const Translation& t) { return Values{t.Add(MakeSelect(), t.inputs)}; }),
      // The passes put these around an op that lacks halves.
      Op("_WidenHalves", WidenHalves),
      Op("_NarrowFloats", NarrowFloats),
  };
  ops.emplace_back("Dequantize", Dequantize).Reading({1, 2}).obstacle = [](const Node& node) {
    return node.StringOr("mode", "") == "SCALED" ? "SCALED" : nullptr;
  };
  constexpr std::pair<const char*, std::string_view> kOtherNames[] = {{"Add", "AddV2"},
                                                                      {"BiasAdd", "AddV2"},
                                                                      {"Div", "RealDiv"},
                                                                      {"Inv", "Reciprocal"},
                                                                      {"Mod", "TruncateMod"}};
  for (const ElementwiseFunction& function : ElementwiseFunctions()) {
    Op op = Op(function.op, TranslatorOf(function.op)).On(function.Types());
    op.detail = &function;
    if (HasComplexFunction(function.op)) op.types |= kComplexes;
    ops.push_back(op);
    for (const auto& [other, name] : kOtherNames) {
      if (name != function.op) continue;
      ops.emplace_back(op).name = other;
      if (other == std::string_view("BiasAdd")) ops.back().translate = AddBias;
    }
  }
  return ops;
}

}  // namespace graphpress

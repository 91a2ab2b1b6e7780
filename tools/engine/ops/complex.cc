// The ops that make complex numbers, take them apart, and compute with them value by value.

#include "tools/engine/ops/complex.h"

#include <complex>

#include "tools/engine/layers/broadcast.h"

namespace graphpress {
namespace {

using Complex = std::complex<double>;

struct ComplexFunction {
  std::string_view op;
  Complex (*apply)(Complex x, Complex y);  // A function of one operand ignores `y`.
  bool gives_bool = false;
};

#define OF(expression) [](Complex x, [[maybe_unused]] Complex y) -> Complex { return expression; }

// These two keep their digits near zero.
Complex Expm1(Complex x) {
  return std::norm(x) < 1 ? 2. * exp(x / 2.) * sinh(x / 2.) : exp(x) - 1.;
}
Complex Log1p(Complex x) { return 1. + x == 1. ? x : log(1. + x) * (x / (1. + x - 1.)); }

constexpr ComplexFunction kFunctions[] = {
    {"Acos", OF(acos(x))},
    {"Acosh", OF(acosh(x))},
    {"AddV2", OF(x + y)},
    {"Asin", OF(asin(x))},
    {"Asinh", OF(asinh(x))},
    {"Atan", OF(atan(x))},
    {"Atanh", OF(atanh(x))},
    {"Conj", OF(conj(x))},
    {"Cos", OF(cos(x))},
    {"Cosh", OF(cosh(x))},
    {"DivNoNan", OF(y == 0. ? 0 : x / y)},
    {"Equal", OF(x == y), true},
    {"Exp", OF(exp(x))},
    {"Expm1", OF(Expm1(x))},
    {"Log", OF(log(x))},
    {"Log1p", OF(x == -1. ? -INFINITY : Log1p(x))},
    {"Mul", OF(x * y)},
    {"Neg", OF(-x)},
    {"NotEqual", OF(x != y), true},
    {"Pow", OF(x == 0. && y.real() > 0 ? 0
               : y == 0.               ? 1
                                       : exp(y * log(x)))},
    {"RealDiv", OF(x / y)},
    {"Reciprocal", OF(1. / x)},
    {"Rsqrt", OF(1. / sqrt(x))},
    {"Sigmoid", OF(1. / (1. + exp(-x)))},
    {"Sign", OF(x == 0. ? 0 : x / abs(x))},
    {"Sin", OF(sin(x))},
    {"Sinh", OF(sinh(x))},
    {"Sqrt", OF(sqrt(x))},
    {"Square", OF(x * x)},
    {"Sub", OF(x - y)},
    {"Tan", OF(tan(x))},
    {"Tanh", OF(tanh(x))},
};

const ComplexFunction* Find(std::string_view op) {
  for (const ComplexFunction& function : kFunctions) {
    if (function.op == op) return &function;
  }
  return nullptr;
}

Value* PartOf(const Translation& t, Value* value, int part) {
  return t.Picked(AsPairs(t, value), {{value->tensor.Size(), 2, part}}, value->tensor.shape);
}

template <int kPart>
Values ComplexPart(const Translation& t) {
  return {PartOf(t, t[0], kPart)};
}

Values MakeComplex(const Translation& t) {
  const Shape shape = Broadcast(t.ShapeOf(0), t.ShapeOf(1)).shape();
  return {OfPairs(t, t.Apply("Pack", {t.Broadcasted(t[0], shape), t.Broadcasted(t[1], shape)},
                             Node().SetInt("axis", -1)))};
}

Values Magnitude(const Translation& t) {
  Value* pairs = AsPairs(t, t[0]);
  return {
      t.Cast(t.Apply("EuclideanNorm", {t.Widened(pairs), t.IntList({-1})}), pairs->tensor.type)};
}

Values Angle(const Translation& t) {
  return {t.Apply("Atan2", {PartOf(t, t[0], 1), PartOf(t, t[0], 0)})};
}

Values Conj(const Translation& t) {
  return {IsComplex(t[0]) ? ApplyComplexFunction(t, "Conj") : t[0]};
}

Values ConjugateTranspose(const Translation& t) {
  return {t.Apply("Transpose", {t.Apply("Conj", {t[0]}), t[1]})};
}

}  // namespace

Value* AsPairs(const Translation& t, Value* value) {
  Require(IsComplex(value), "it takes complex numbers, not ", TypeName(value->tensor.type));
  const bool is_wide = value->tensor.type == DataType::kComplex128;
  return t.Apply("Bitcast", {value},
                 Node().SetType("type", is_wide ? DataType::kDouble : DataType::kFloat));
}

Value* OfPairs(const Translation& t, Value* pairs) {
  const bool is_wide = pairs->tensor.type == DataType::kDouble;
  if (!is_wide) CheckType(pairs->tensor, DataType::kFloat, "the input");
  return t.Apply("Bitcast", {pairs},
                 Node().SetType("type", is_wide ? DataType::kComplex128 : DataType::kComplex64));
}

bool HasComplexFunction(std::string_view op) { return Find(op); }

Value* ApplyComplexFunction(const Translation& t, std::string_view op) {
  const ComplexFunction* function = Find(op);
  Require(function, "the engine lacks this op for ", TypeName(t.TypeOf(0)));
  Value *first = t[0], *second = t.inputs.back();
  CheckType(second->tensor, first->tensor.type, "the second input");
  const Shape shape = Broadcast(first->tensor.shape, second->tensor.shape).shape();
  const auto wide = [&](Value* value) {
    return t.Broadcasted(t.Cast(value, DataType::kComplex128), shape);
  };
  Value* x = wide(first);
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers& workers) {
    ForEachRange(workers, output.Size(), 8, [&](int64_t i, int64_t end, uint8_t*) {
      for (; i < end; ++i) {
        output.As<Complex>()[i] =
            function->apply(inputs[0]->As<Complex>()[i], inputs[1]->As<Complex>()[i]);
      }
    });
  };
  return t.Cast(t.Compute(x->tensor, {x, first == second ? x : wide(second)}, work),
                function->gives_bool ? DataType::kBool : first->tensor.type);
}

Value* ApplyToParts(const Translation& t) {
  Values parts, inputs = t.inputs;
  for (const int part : {0, 1}) {
    inputs[0] = PartOf(t, t[0], part);
    parts.push_back(t.Apply(t.op.name, inputs, t.node));
  }
  return t.Apply("Complex", parts);
}

Ops ComplexOps() {
  return {
      Op("Angle", Angle).On(kComplexes),
      Op("Complex", MakeComplex).On(kReals),
      Op("ComplexAbs", Magnitude).On(kComplexes),
      Op("Conj", Conj),
      Op("ConjugateTranspose", ConjugateTranspose).Reading({1}),
      Op("Imag", ComplexPart<1>).On(kComplexes),
      Op("Real", ComplexPart<0>).On(kComplexes),
  };
}

}  // namespace graphpress

// Fourier transforms, and the ops that make and take apart their complex numbers.

#include "tools/engine/layers/broadcast.h"
#include "tools/engine/layers/fourier.h"
#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

// Floats, with the real and imaginary parts along a last axis.
Value* AsPairs(const Translation& t, Value* value) {
  CheckType(value->tensor, DataType::kComplex, "the input");
  return t.Apply("Bitcast", {value}, Node().SetType("type", DataType::kFloat));
}

Values OfPairs(const Translation& t, Value* pairs) {
  return {t.Apply("Bitcast", {pairs}, Node().SetType("type", DataType::kComplex))};
}

Value* Paired(const Translation& t, Value* real, Value* imaginary) {
  CheckType(real->tensor, DataType::kFloat, "the input");
  return t.Apply("Pack", {real, imaginary}, Node().SetInt("axis", -1));
}

Value* PartOf(const Translation& t, Value* pairs, int part) {
  const Shape& shape = pairs->tensor.shape;
  return t.Picked(pairs, {{pairs->tensor.Size() / 2, 2, part}}, Axes(shape, 0, shape.size() - 1));
}

// Cuts an axis to a length, or fills it with zeros.
Value* Fitted(const Translation& t, Value* value, int any_axis, int64_t length) {
  Shape sizes = value->tensor.shape, paddings(2 * sizes.size());
  const int axis = CheckAxis(any_axis, sizes);
  if (sizes[axis] <= length)
    return paddings[2 * axis + 1] = length - sizes[axis], t.Padded(value, paddings);
  sizes[axis] = length;
  return t.Apply("Slice", {value, t.IntList(Shape(sizes.size())), t.IntList(sizes)});
}

int64_t LengthOf(const Translation& t) {
  Require(t.Int(1) > 0, "fft_length must be positive");
  return ElementCount({t.Int(1)});
}

Values MakeComplex(const Translation& t) {
  const Shape shape = Broadcast(t.ShapeOf(0), t.ShapeOf(1)).shape();
  return OfPairs(t, Paired(t, t.Broadcasted(t[0], shape), t.Broadcasted(t[1], shape)));
}

Values Magnitude(const Translation& t) {
  Value* norms = t.Apply("EuclideanNorm", {t.Widened(AsPairs(t, t[0])), t.IntList({-1})});
  return {t.Cast(norms, DataType::kFloat)};
}

template <bool kIsInverse>
Values Transform(const Translation& t) {
  return OfPairs(t, t.Add(MakeFourier(kIsInverse), {AsPairs(t, t[0])}));
}

template <bool kIsInverse>
Values TransformImages(const Translation& t) {
  Value* pairs = AsPairs(t, t[0]);
  Shape order = AxisNumbers(pairs->tensor.shape.size());
  std::swap(order[CheckAxis(-3, order)], order.end()[-2]);
  for (int turn = 0; turn < 2; ++turn)
    pairs = t.Transposed(t.Add(MakeFourier(kIsInverse), {pairs}), order);
  return OfPairs(t, pairs);
}

Values TransformReal(const Translation& t) {
  Value* samples = Fitted(t, t[0], -1, LengthOf(t));
  Value* pairs = Paired(t, samples, t.Apply("ZerosLike", {samples}));
  return OfPairs(t, Fitted(t, t.Add(MakeFourier(false), {pairs}), -2, LengthOf(t) / 2 + 1));
}

// Each frequency that has a mirror image counts twice, and the real part of the sum is the result.
Values RestoreReal(const Translation& t) {
  const int64_t length = LengthOf(t), bins = length / 2 + 1;
  Value* pairs = Fitted(t, AsPairs(t, t[0]), -2, bins);
  Value* weights = t.builder.NewConstant(DataType::kFloat, {bins, 1});
  for (int64_t i = 0; i < bins; ++i)
    weights->tensor.As<float>()[i] = i == 0 || 2 * i == length ? 1 : 2;
  return {PartOf(
      t, t.Add(MakeFourier(true), {Fitted(t, t.Apply("Mul", {pairs, weights}), -2, length)}), 0)};
}

}  // namespace

Ops SpectrumOps() {
  Ops ops = {
      Op("Complex", MakeComplex).On(kFloat32),
      Op("ComplexAbs", Magnitude),
      Op("FFT", Transform<false>),
      Op("FFT2D", TransformImages<false>),
      Op("IFFT", Transform<true>),
      Op("IFFT2D", TransformImages<true>),
      Op("IRFFT", RestoreReal).Reading({1}),
      Op("Imag", [](const Translation& t) { return Values{PartOf(t, AsPairs(t, t[0]), 1)}; }),
      Op("RFFT", TransformReal).Reading({1}),
      Op("Real", [](const Translation& t) { return Values{PartOf(t, AsPairs(t, t[0]), 0)}; }),
  };
  for (Op& op : ops) {
    op.obstacle = [](const Node& node) {
      return !node.Has("Tcomplex") || node.TypeNumber("Tcomplex") == int(DataType::kComplex)
                 ? nullptr
                 : "its type";
    };
  }
  return ops;
}

}  // namespace graphpress

// Fourier transforms.

#include "tools/engine/layers/fourier.h"
#include "tools/engine/ops/complex.h"

namespace graphpress {
namespace {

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

template <bool kIsInverse>
Values Transform(const Translation& t) {
  return {OfPairs(t, t.Add(MakeFourier(kIsInverse), {AsPairs(t, t[0])}))};
}

template <bool kIsInverse>
Values TransformImages(const Translation& t) {
  Value* pairs = AsPairs(t, t[0]);
  Shape order = AxisNumbers(pairs->tensor.shape.size());
  std::swap(order[CheckAxis(-3, order)], order.end()[-2]);
  for (int turn = 0; turn < 2; ++turn)
    pairs = t.Transposed(t.Add(MakeFourier(kIsInverse), {pairs}), order);
  return {OfPairs(t, pairs)};
}

Values TransformReal(const Translation& t) {
  Value* samples = Fitted(t, t[0], -1, LengthOf(t));
  Value* pairs = AsPairs(t, t.Apply("Complex", {samples, t.Scalar(t.TypeOf(0), 0)}));
  return {OfPairs(t, Fitted(t, t.Add(MakeFourier(false), {pairs}), -2, LengthOf(t) / 2 + 1))};
}

// Each frequency that has a mirror image counts twice, and the real part of the sum is the result.
Values RestoreReal(const Translation& t) {
  const int64_t length = LengthOf(t), bins = length / 2 + 1;
  Value* pairs = Fitted(t, AsPairs(t, t[0]), -2, bins);
  Value* weights = t.builder.NewConstant(DataType::kFloat, {bins, 1});
  for (int64_t i = 0; i < bins; ++i)
    weights->tensor.As<float>()[i] = i == 0 || 2 * i == length ? 1 : 2;
  pairs = t.Apply("Mul", {pairs, t.Cast(weights, pairs->tensor.type)});
  return {t.Apply("Real", {OfPairs(t, t.Add(MakeFourier(true), {Fitted(t, pairs, -2, length)}))})};
}

}  // namespace

Ops SpectrumOps() {
  return {
      Op("FFT", Transform<false>),           Op("FFT2D", TransformImages<false>),
      Op("IFFT", Transform<true>),           Op("IFFT2D", TransformImages<true>),
      Op("IRFFT", RestoreReal).Reading({1}), Op("RFFT", TransformReal).Reading({1}),
  };
}

}  // namespace graphpress

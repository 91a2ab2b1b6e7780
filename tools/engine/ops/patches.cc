#include "tools/engine/ops/patches.h"

namespace graphpress {

Value* PatchesOf(const Translation& t, Value* image, const Window& window) {
  const Axis &y = window.y, &x = window.x;
  Value* padded =
      t.Padded(image, {0, 0, y.pad_before, y.pad_after, x.pad_before, x.pad_after, 0, 0});
  const Shape strides = Rearrangement::Strides(padded->tensor.shape);
  return t.Picked(padded,
                  {{window.batch, strides[0]},
                   {y.output, y.stride * strides[1]},
                   {x.output, x.stride * strides[2]},
                   {y.taps, y.dilation * strides[1]},
                   {x.taps, x.dilation * strides[2]},
                   {window.channels, 1}},
                  {window.batch, y.output, x.output, int64_t{y.taps} * x.taps, window.channels});
}

Value* PlainConvolution(const Translation& t, Value* image, const Window& window, Value* filter) {
  const Shape& shape = filter->tensor.shape;
  Value* patches = PatchesOf(t, image, window);
  patches =
      t.Reshaped(patches, Concatenated(Axes(patches->tensor.shape, 0, 4), {shape[2], shape[1]}));
  Value* sums =
      t.Apply("Einsum", {patches, filter}, Node().SetString("equation", "nyxtgi,tigo->nyxgo"));
  return t.Reshaped(sums, window.OutputShape(shape[2] * shape[3]));
}

Value* PlainPool(const Translation& t, Value* image, const Window& window, bool averages) {
  const DataType type = image->tensor.type;
  Value *patches = PatchesOf(t, image, window), *taps = t.IntList({3});
  Value* is_inside =
      PatchesOf(t, t.Broadcasted(t.Scalar(DataType::kBool, 1), image->tensor.shape), window);
  if (averages)
    return t.Apply("RealDiv", {t.Apply("Sum", {patches, taps}),
                               t.Apply("Sum", {t.Cast(is_inside, type), taps})});
  Value* lowest = t.Apply("Max", {t.IntConstant(type, {0}, {}), t.IntList({0})});
  return t.Apply("Max", {t.Apply("SelectV2", {is_inside, patches, lowest}), taps});
}

// The patches of the pixels' own numbers say where each value goes. The padding's number is -1.
Value* PlainOverlapAdd(const Translation& t, Value* patches, const Window& window) {
  const Shape shape = {window.batch, window.y.input, window.x.input, window.channels};
  const int64_t size = ElementCount(shape);
  Value* one = t.Scalar(DataType::kInt64, 1);
  Value* numbers = t.Reshaped(t.Apply("Range", {one, t.IntList({size + 1}), one}), shape);
  Value* places = t.Apply("Sub", {PatchesOf(t, numbers, window), one});
  return t.Reshaped(t.Apply("UnsortedSegmentSum",
                            {t.Reshaped(patches, places->tensor.shape), places, t.IntList({size})}),
                    shape);
}

}  // namespace graphpress

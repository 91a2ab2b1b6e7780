// Convolutions, pools and norms of images and volumes.

#include "tools/engine/layers/float_images.h"
#include "tools/engine/ops/fusion.h"
#include "tools/engine/ops/patches.h"

namespace graphpress {
namespace {

// Runs an op that takes its channels last on a node that may have them first.
template <Op::Translate kTranslate, int kImageInput = 0>
Values InAnyFormat(const Translation& t) {
  if (t.node.StringOr("data_format", "NHWC").back() == 'C') return kTranslate(t);
  const int64_t rank = t.ShapeOf(kImageInput).size();
  Require(rank >= 2, "shape ", t.ShapeOf(kImageInput), " has no channels");
  const auto moved = [](Shape list, int width = 1) {
    if (int(list.size()) >= 2 * width)
      std::rotate(list.begin() + width, list.begin() + 2 * width, list.end());
    return list;
  };
  Node node = t.node;
  node.SetString("data_format", "NHWC");
  for (const char* attribute : {"strides", "dilations", "ksize"}) {
    if (node.Has(attribute)) node.SetInts(attribute, moved(node.Ints(attribute)));
  }
  node.SetInts("explicit_paddings", moved(node.IntsIfAny("explicit_paddings"), 2));
  const Shape axes = moved(AxisNumbers(rank));
  Shape back(rank);
  for (int axis = 0; axis < rank; ++axis) back[axes[axis]] = axis;
  Values inputs = t.inputs;
  inputs[kImageInput] = t.Transposed(inputs[kImageInput], axes);
  if (kImageInput) inputs[0] = t.IntList(moved(t.Ints(0)));  // A transposed convolution's sizes.
  return {t.Transposed(t.Apply(t.op.name, inputs, node), back)};
}

const Shape& FilterShape(const Translation& t, size_t rank = 4) {
  const Tensor& filter = t[1]->tensor;
  Require(t[1]->constant != nullptr, "the filter must be a constant");
  CheckType(filter, t.TypeOf(t.inputs.size() > 2 ? 2 : 0), "the filter");
  Require(filter.shape.size() == rank && filter.Size() > 0, "the filter must have ", rank,
          " positive sizes, not ", filter.shape);
  return filter.shape;
}

// Where a Pad of the image's borders comes first, the window takes it in and `input` moves on.
Window FilterWindow(const Translation& t, Value*& input) {
  const Shape& filter = FilterShape(t);
  Window window = Window(t.node, filter[0], filter[1]).Over(input->tensor.shape);
  const Shape pads = input->producer ? input->producer->zero_paddings : Shape();
  if (pads.size() != 8 || pads[0] || pads[1] || pads[6] || pads[7]) return window;
  input = input->producer->inputs[0];
  window.pads_to_same = false;
  window.y.pad_before += pads[2], window.y.pad_after += pads[3];
  window.x.pad_before += pads[4], window.x.pad_after += pads[5];
  return window.Over(input->tensor.shape);
}

Values Convolution(const Translation& t) {
  Value* input = t[0];
  const Window window = FilterWindow(t, input);
  const Shape& filter = FilterShape(t);
  const int64_t groups = window.channels / filter[2];
  Require(groups > 0 && groups * filter[2] == window.channels && filter[3] % groups == 0,
          "a filter of shape ", filter, " does not suit shape ", t.ShapeOf(0));
  if (t[1]->tensor.type != DataType::kFloat) {
    return {PlainConvolution(
        t, input, window,
        t.Reshaped(t[1], {filter[0] * filter[1], filter[2], groups, filter[3] / groups}))};
  }
  return {AddFusable(t,
                     MakeFloatConvolution(t.kernels, window, {t[1]->constant, filter},
                                          window.OutputShape(filter[3])),
                     input)};
}

Values Depthwise(const Translation& t) {
  Value* input = t[0];
  Window window = FilterWindow(t, input);
  const Shape& filter = FilterShape(t);
  Require(filter[2] == window.channels, "the filter takes ", filter[2],
          " channels, but the input has shape ", t.ShapeOf(0));
  if (t[1]->tensor.type != DataType::kFloat) {
    return {PlainConvolution(t, input, window,
                             t.Reshaped(t[1], {filter[0] * filter[1], 1, filter[2], filter[3]}))};
  }
  if (filter[3] > 1) {  // Each output channel gets an input channel of its own.
    Shape shape = input->tensor.shape;
    window.channels = shape[3] *= filter[3];
    input = t.Picked(input, {{input->tensor.Size(), 1}, {filter[3], 0}}, shape);
  }
  return {AddFusable(t, MakeFloatDepthwise(t.kernels, window, t[1]->constant), input)};
}

// `taps` has the values of each tap and channel, for each output of the forward convolution.
Value* Overlapped(const Translation& t, const Window& window, Value* taps) {
  const int64_t depth = ElementCount({window.y.taps, window.x.taps, window.channels});
  Require(taps->tensor.shape == window.OutputShape(depth),
          "the input and the filter do not give the shape that input 0 asks for");
  if (taps->tensor.type != DataType::kFloat) return PlainOverlapAdd(t, taps, window);
  return t.Add(MakeOverlapAdd(window), {taps});
}

Value* TimesTransposedFilter(const Translation& t, const Shape& filter) {
  Value* weights = t.Reshaped(t[1], {t[1]->tensor.Size() / filter.back(), filter.back()});
  return t.Apply("BatchMatMulV2", {t[2], weights}, Node().SetBool("adj_y", true));
}

Values TransposedConvolution(const Translation& t) {
  const Shape& filter = FilterShape(t);
  Shape sizes = t.Ints(0);
  if (sizes.size() == 2 && !t.ShapeOf(2).empty())
    sizes = {t.ShapeOf(2)[0], sizes[0], sizes[1], filter[2]};
  ElementCount(sizes);
  return {Overlapped(t, Window(t.node, filter[0], filter[1]).Over(sizes),
                     TimesTransposedFilter(t, filter))};
}

// The attributes of a volume's window, for one or two of its three axes. An axis of 0 is none.
Node AlongAxes(const Translation& t, int first, int second) {
  Node node;
  node.SetString("padding", t.node.String("padding"));
  for (const char* attribute : {"strides", "dilations", "ksize"}) {
    if (!t.node.Has(attribute)) continue;
    const Shape list = t.node.Ints(attribute);
    Require(list.size() == 5 && list[0] == 1 && list[4] == 1, attribute,
            " must be [1, depth, height, width, 1], not ", list);
    node.SetInts(attribute, {1, list[first], list[second], 1});
  }
  return node;
}

const Shape& Volume(const Shape& shape) {
  Require(shape.size() == 5, "the input must be NDHWC, not of shape ", shape);
  ElementCount(shape);
  return shape;
}

// The taps along the width become channels of an image, whose axes are the depth and the height.
Values VolumeConvolution(const Translation& t) {
  const Shape &filter = FilterShape(t, 5), &shape = Volume(t.ShapeOf(0));
  const int64_t channels = filter[3], groups = shape[4] / channels;
  Require(groups > 0 && groups * channels == shape[4], "a filter of shape ", filter,
          " does not suit shape ", shape);
  const Axis x = Window(AlongAxes(t, 0, 3), 1, filter[2]).Over({1, 1, shape[3], 1}).x;
  Value* padded = t.Padded(t[0], {0, 0, 0, 0, 0, 0, x.pad_before, x.pad_after, 0, 0});
  const Shape strides = Rearrangement::Strides(padded->tensor.shape);
  Value* images = t.Picked(padded,
                           {{shape[0], strides[0]},
                            {x.output, x.stride * strides[3]},
                            {shape[1] * shape[2], strides[2]},
                            {groups, channels},
                            {x.taps, x.dilation * strides[3]},
                            {channels, 1}},
                           {shape[0] * x.output, shape[1], shape[2], x.taps * shape[4]});
  Value* weights = t.Reshaped(t[1], {filter[0], filter[1], filter[2] * channels, filter[4]});
  Value* result = t.Apply("Conv2D", {images, weights}, AlongAxes(t, 1, 2));
  result = t.Reshaped(result, Concatenated({shape[0], x.output}, Axes(result->tensor.shape, 1)));
  return {t.Transposed(result, {0, 2, 3, 1, 4})};
}

// Overlaps are added along the height and the width, and then along the depth.
Values TransposedVolumeConvolution(const Translation& t) {
  const Shape &filter = FilterShape(t, 5), &from = Volume(t.ShapeOf(2)), to = Volume(t.Ints(0));
  const int64_t plane = ElementCount(Axes(filter, 1, 4)), pixels = from[2] * from[3];
  const int64_t images = ElementCount({from[0], from[1], filter[0]});
  Value* taps =
      t.Reshaped(TimesTransposedFilter(t, filter), {from[0] * from[1], pixels, filter[0], plane});
  taps = t.Reshaped(t.Transposed(taps, {0, 2, 1, 3}), {images, from[2], from[3], plane});
  taps = Overlapped(
      t, Window(AlongAxes(t, 2, 3), filter[1], filter[2]).Over({images, to[2], to[3], to[4]}),
      taps);
  const int64_t slice = ElementCount(Axes(to, 2));
  taps = t.Reshaped(taps, {from[0], from[1], 1, filter[0] * slice});
  return {t.Reshaped(
      Overlapped(t, Window(AlongAxes(t, 1, 0), filter[0], 1).Over({to[0], to[1], 1, slice}), taps),
      to)};
}

bool Averages(const Translation& t) { return t.op.name[0] == 'A'; }

Values Pool(const Translation& t) {
  const Window window = Window::OfPool(t.node).Over(t.ShapeOf(0));
  if (t.TypeOf(0) != DataType::kFloat) return {PlainPool(t, t[0], window, Averages(t))};
  return {AddFusable(t, MakeFloatPool(t.kernels, window, Averages(t)), t[0])};
}

Values PoolOfInputs(const Translation& t) {
  return {t.Apply("MaxPool", {t[0]},
                  Node(t.node).SetInts("ksize", t.Ints(1)).SetInts("strides", t.Ints(2)))};
}

// Along the height and the width, and then along the depth.
Values VolumePool(const Translation& t) {
  const Shape& shape = Volume(t.ShapeOf(0));
  const char* op = Averages(t) ? "AvgPool" : "MaxPool";
  Value* value =
      t.Apply(op, {t.Reshaped(t[0], Concatenated({shape[0] * shape[1]}, Axes(shape, 2)))},
              AlongAxes(t, 2, 3));
  const Shape slice = Axes(value->tensor.shape, 1);
  value = t.Apply(op, {t.Reshaped(value, {shape[0], shape[1], slice[0] * slice[1], slice[2]})},
                  AlongAxes(t, 1, 0));
  return {t.Reshaped(value, Concatenated(Axes(value->tensor.shape, 0, 2), slice))};
}

Values BatchNorm(const Translation& t) {
  std::vector<float> factors = t.Floats(1), offsets = t.Floats(2);
  const std::vector<float> means = t.Floats(3), variances = t.Floats(4);
  for (int i = 1; i <= 4; ++i) {
    Require(!t.ShapeOf(0).empty() && t.ShapeOf(i) == Shape{t.ShapeOf(0).back()} && !factors.empty(),
            "input ", i, " does not have a value for each channel");
  }
  const float epsilon = t.node.FloatOr("epsilon", 1e-4f);
  for (size_t i = 0; i < factors.size(); ++i) {
    factors[i] /= std::sqrt(variances[i] + epsilon);
    offsets[i] -= means[i] * factors[i];
  }
  return {Offset(t, Multiplied(t, t[0], factors), offsets)};
}

// With the batch's own mean and variance. Keras 2 writes a layer norm so.
Values TrainingBatchNorm(const Translation& t) {
  const Shape axes = AxisNumbers(Axes(t.ShapeOf(0), 1).size());
  Value* centered = t.Apply("Sub", {t[0], t.Apply("Mean", {t[0], t.IntList(axes)})});
  Value* variance = t.Apply("Mean", {t.Apply("Square", {centered}), t.IntList(axes)});
  Value* epsilon = t.Scalar(DataType::kFloat, t.node.FloatOr("epsilon", 1e-4f));
  Value* factors =
      t.Apply("Mul", {t.Apply("Rsqrt", {t.Apply("AddV2", {variance, epsilon})}), t[1]});
  return {t.Apply("AddV2", {t.Apply("Mul", {centered, factors}), t[2]})};
}

Values AnyBatchNorm(const Translation& t) {
  return t.node.BoolOr("is_training", true) ? TrainingBatchNorm(t) : BatchNorm(t);
}

Values LocalResponseNorm(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  const int64_t radius = t.node.IntOr("depth_radius", 5);
  Require(shape.size() == 4 && radius >= 0 && radius <= kMaxParts, "depth_radius ", radius,
          " does not suit shape ", shape);
  Value* squares = t.Padded(t.Apply("Square", {t[0]}), {0, 0, 0, 0, 0, 0, radius, radius});
  const int64_t pixels = ElementCount(Axes(shape, 0, 3)), taps = 2 * radius + 1;
  Value* windows = t.Picked(squares, {{pixels, shape[3] + 2 * radius}, {taps, 1}, {shape[3], 1}},
                            {pixels, taps, shape[3]});
  const auto number = [&](const char* name, float usual, float sign = 1) {
    return t.Scalar(DataType::kFloat, sign * t.node.FloatOr(name, usual));
  };
  Value* sums = t.Reshaped(t.Apply("Sum", {windows, t.IntList({1})}), shape);
  sums = t.Apply("AddV2", {t.Apply("Mul", {sums, number("alpha", 1)}), number("bias", 1)});
  return {t.Apply(
      "Mul",
      {t[0], t.Apply("Exp", {t.Apply("Mul", {t.Apply("Log", {sums}), number("beta", 0.5, -1)})})})};
}

Values Patches(const Translation& t) {
  const Shape sizes = t.node.Ints("ksizes");
  Require(sizes.size() == 4, "ksizes must be [1, height, width, 1], not ", sizes);
  const Node dilated = Node(t.node).SetInts("dilations", t.node.Ints("rates"));
  const Window window = Window(dilated, sizes[1], sizes[2]).Over(t.ShapeOf(0));
  const int64_t depth = ElementCount({sizes[1], sizes[2], window.channels});
  return {t.Reshaped(PatchesOf(t, t[0], window), window.OutputShape(depth))};
}

}  // namespace

Ops FilterOps() {
  Ops ops = {
      Op("AvgPool", InAnyFormat<Pool>).On(kReals),
      Op("AvgPool3D", InAnyFormat<VolumePool>).On(kReals),
      Op("Conv2D", InAnyFormat<Convolution>).On(kNumbers).Reading({1}),
      Op("Conv2DBackpropInput", InAnyFormat<TransposedConvolution, 2>).On(kNumbers).Reading({0, 1}),
      Op("Conv3D", InAnyFormat<VolumeConvolution>).On(kNumbers).Reading({1}),
      Op("Conv3DBackpropInputV2", InAnyFormat<TransposedVolumeConvolution, 2>)
          .On(kNumbers)
          .Reading({0, 1}),
      Op("DepthwiseConv2dNative", InAnyFormat<Depthwise>).On(kNumbers).Reading({1}),
      Op("ExtractImagePatches", Patches),
      Op("LRN", LocalResponseNorm).On(kFloat32),
      Op("MaxPool", InAnyFormat<Pool>).On(kNumbers),
      Op("MaxPool3D", InAnyFormat<VolumePool>).On(kReals),
      Op("MaxPoolV2", PoolOfInputs).On(kNumbers).Reading({1, 2}),
  };
  for (const char* name : {"FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"}) {
    ops.push_back(
        Op(name, InAnyFormat<AnyBatchNorm>).On(kFloat32).Reading({1, 2, 3, 4}).Giving("y"));
  }
  for (Op& op : ops) {
    op.obstacle = [](const Node& node) {
      const std::string_view format = node.StringOr("data_format", "NHWC");
      const bool is_known =
          format == "NHWC" || format == "NCHW" || format == "NDHWC" || format == "NCDHW";
      return is_known ? nullptr : "its data_format";
    };
  }
  return ops;
}

}  // namespace graphpress

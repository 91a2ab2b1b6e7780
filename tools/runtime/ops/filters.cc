// Convolutions, matrix products, pools, batch norms and resizing.

#include "tools/engine/layers/sampling.h"
#include "tools/runtime/float_layers.h"

namespace graphpress {
namespace {

const Tensor& Filter(const Translation& t) {
  const Tensor& filter = t.Constant(1);
  CheckType(filter, DataType::kFloat, "the filter");
  Require(filter.shape.size() == 4 && filter.Size() > 0,
          "the filter must have 4 positive sizes, not ", ToString(filter.shape));
  return filter;
}

// Where a Pad of the image's borders comes first, the window takes it in and `input` moves on.
Window FilterWindow(const Translation& t, Value*& input) {
  const Shape& filter = Filter(t).shape;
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
  const Shape& filter = Filter(t).shape;
  const int64_t groups = window.channels / filter[2];
  Require(groups > 0 && groups * filter[2] == window.channels && filter[3] % groups == 0,
          "a filter of shape ", ToString(filter), " does not suit shape ", ToString(t.ShapeOf(0)));
  return {FinishedLayer::Add(
      t, MakeFloatConvolution(t.kernels, window, Filter(t), window.OutputShape(filter[3])), input)};
}

Values Depthwise(const Translation& t) {
  Value* input = t[0];
  Window window = FilterWindow(t, input);
  const Shape& filter = Filter(t).shape;
  Require(filter[2] == window.channels, "the filter takes ", filter[2],
          " channels, but the input has shape ", ToString(t.ShapeOf(0)));
  if (filter[3] > 1) {  // Each output channel gets an input channel of its own.
    Shape shape = input->tensor.shape;
    input = t.Reuse("Int8Tile", Node("").SetInts("multiples", {1, filter[3]}),
                    {t.Reshaped(input, {input->tensor.Size(), 1})});
    window.channels = shape[3] *= filter[3];
    input = t.Reshaped(input, shape);
  }
  return {FinishedLayer::Add(t, MakeFloatDepthwise(t.kernels, window, t.Floats(1)), input)};
}

Values MatrixProduct(const Translation& t) {
  const bool turns_a = t.node.BoolOr("transpose_a", t.node.BoolOr("adj_x", false));
  const bool turns_b = t.node.BoolOr("transpose_b", t.node.BoolOr("adj_y", false));
  Value* b = t[1];
  if (turns_a || !b->is_constant || t.ShapeOf(1).size() != 2 || b->tensor.Size() == 0) {
    return {
        t.Reuse("Int8BatchMatMul",
                Node("").SetBool("adj_x", turns_a).SetBool("adj_y", turns_b).SetFloat("scale", 1),
                t.inputs)};
  }
  CheckType(b->tensor, DataType::kFloat, "the weights");
  if (turns_b) b = t.Reuse("Int8Transpose", Node("").SetInts("perm", {1, 0}), {b});
  const int64_t depth = b->tensor.shape[0], outputs = b->tensor.shape[1];
  Shape result = t.ShapeOf(0);
  Require(result.size() >= 2 && result.back() == depth, "shapes ", ToString(result), " and ",
          ToString(b->tensor.shape), " cannot be multiplied");
  result.back() = outputs;
  const Window rows = Window().Over({1, 1, t[0]->tensor.Size() / depth, depth});
  const Tensor filter = {DataType::kFloat, {1, 1, depth, outputs}, b->tensor.data};
  return {FinishedLayer::Add(t, MakeFloatConvolution(t.kernels, rows, filter, result), t[0])};
}

Values Pool(const Translation& t) {
  const Window window = Window::OfPool(t.node).Over(t.ShapeOf(0));
  return {FinishedLayer::Add(t, MakeFloatPool(t.kernels, window, t.node.op == "AvgPool"), t[0])};
}

Values BatchNorm(const Translation& t) {
  std::vector<float> factors = t.Floats(1), offsets = t.Floats(2);
  const std::vector<float> means = t.Floats(3), variances = t.Floats(4);
  for (int i = 1; i <= 4; ++i) {
    Require(!t.ShapeOf(0).empty() && t.ShapeOf(i) == Shape{t.ShapeOf(0).back()} && !factors.empty(),
            "input '", t.node.inputs[i], "' does not have a value for each channel");
  }
  for (size_t i = 0; i < factors.size(); ++i) {
    factors[i] /= std::sqrt(variances[i] + t.node.FloatOr("epsilon", 1e-4f));
    offsets[i] -= means[i] * factors[i];
  }
  return {Offset(t, Multiplied(t, t[0], factors), offsets)};
}

Node SamplingAttributes(const Translation& t) {
  return Node("")
      .SetInts("size", t.Ints(1))
      .SetBool("relative", false)
      .SetBool("align_corners", t.node.BoolOr("align_corners", false))
      .SetBool("half_pixel_centers", t.node.BoolOr("half_pixel_centers", false));
}

Values ResizeBilinear(const Translation& t) {
  const Sampling sampling(SamplingAttributes(t));
  const Shape &from = t.ShapeOf(0), to = sampling.OutputShape(from);
  const auto ys = sampling.Neighbours(from[1], to[1]), xs = sampling.Neighbours(from[2], to[2]);
  const int64_t height = from[1], channels = from[3], pitch = from[2] * channels;
  const auto resize_row = [=](auto* input, int64_t row, float* output) {
    const Sampling::Between& y = ys[row % ys.size()];
    const auto* image = input + row / ys.size() * height * pitch;
    const auto *upper = image + y.first * pitch, *lower = image + y.second * pitch;
    for (const Sampling::Between& x : xs) {
      const auto between = [](float a, float b, float share) { return a + (b - a) * share; };
      const ptrdiff_t left = x.first * channels, right = x.second * channels;
      for (ptrdiff_t c = 0; c < channels; ++c) {
        *output++ = between(between(upper[left + c], upper[right + c], x.share_of_second),
                            between(lower[left + c], lower[right + c], x.share_of_second),
                            y.share_of_second);
      }
    }
  };
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers& workers) {
    const int64_t length = to[2] * channels;
    ForEachRange(workers, to[0] * to[1], 2 * length, [&](int64_t row, int64_t end, uint8_t*) {
      WithType(inputs[0]->type, [&](auto zero) {
        for (; row < end; ++row) {
          resize_row(inputs[0]->As<decltype(zero)>(), row, output.As<float>() + row * length);
        }
      });
    });
  };
  return {t.Compute({DataType::kFloat, to}, {t[0]}, work)};
}

}  // namespace

Translators FilterOps() {
  return {{"AvgPool", Pool},
          {"BatchMatMul", MatrixProduct},
          {"BatchMatMulV2", MatrixProduct},
          {"Conv2D", Convolution},
          {"DepthwiseConv2dNative", Depthwise},
          {"FusedBatchNorm", BatchNorm},
          {"FusedBatchNormV2", BatchNorm},
          {"FusedBatchNormV3", BatchNorm},
          {"MatMul", MatrixProduct},
          {"MaxPool", Pool},
          {"ResizeBilinear", ResizeBilinear},
          {"ResizeNearestNeighbor", [](const Translation& t) {
             return Values{t.Reuse("Int8ResizeNearest", SamplingAttributes(t), {t[0]})};
           }}};
}

}  // namespace graphpress

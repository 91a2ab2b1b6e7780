// The shapes and values at which each layer's kernels could go wrong.

#include <array>

#include "tests/engine/case.h"

namespace graphpress {
namespace {

// At, just below or just above an edge of some path's tile, or anywhere. The cases must not depend
// on the CPU, so that their checksum does not.
int NearAnEdge(int limit) {
  const int edge = OneOf({3, 4, 6, 8, 8, 16, 16, 32, 32, 64, Between(1, limit), Between(1, limit)});
  return std::clamp(edge * Between(1, 2) + Between(-1, 1), 1, limit);
}

// Sets a window's attributes, and adds an input that is large enough for it.
void AddWindowInput(Case& layer, int height, int width, int channels, bool is_pool) {
  const int dilation_y = is_pool ? 1 : OneOf({1, 1, 2}),
            dilation_x = is_pool ? 1 : OneOf({1, 1, 3});
  layer.Set("strides", {1, OneOf({1, 1, 2, 3}), OneOf({1, 1, 2, 4}), 1});
  layer.Set("dilations", {1, dilation_y, dilation_x, 1});
  layer.Set("padding", OneOf({"SAME", "VALID", "EXPLICIT"}));
  const int most_y = is_pool ? height - 1 : 4, most_x = is_pool ? width - 1 : 4;
  layer.Set("explicit_paddings", {0, 0, Between(0, most_y), Between(0, most_y), Between(0, most_x),
                                  Between(0, most_x), 0, 0});
  const int extra_x = Between(0, 19) ? NearAnEdge(14) : Between(100, 300);
  layer.AddCodes({OneOf({1, 1, 2}), (height - 1) * dilation_y + Between(1, extra_x > 14 ? 2 : 9),
                  (width - 1) * dilation_x + extra_x, channels});
}

void FinishWeighted(Case& layer, const Shape& filter, int64_t channels) {
  layer.AddQuantization(0.05);
  layer.AddQuantization(0.05);
  layer.AddFilter(filter, channels, ElementCount(filter) / channels);
  layer.SetAnyActivation(channels);
  layer.SetOutputType();
  layer.MaybeAddResidual();
}

Case Convolution() {
  Case layer("Int8Conv2D");
  const int height = OneOf({1, 1, 2, 3}), width = OneOf({1, 1, 3, 5}),
            groups = OneOf({1, 1, 1, 2, 3, 12});
  const int inputs = NearAnEdge(36 / groups), outputs = groups * NearAnEdge(132 / groups);
  layer.Set("groups", groups);
  AddWindowInput(layer, height, width, inputs * groups, false);
  FinishWeighted(layer, {height, width, inputs, outputs}, outputs);
  return layer;
}

// As in a ResNeXt. Some rows are long, and some strides leave gaps between whole vectors.
Case NarrowGroups() {
  Case layer("Int8Conv2D");
  const int height = OneOf({1, 3, 3}), width = OneOf({1, 3, 3, 4}), size = OneOf({4, 8, 16});
  const int groups = OneOf({2, 3, 5, 64 / size, 96 / size}), channels = groups * size;
  layer.Set("groups", groups);
  AddWindowInput(layer, height, width, channels, false);
  FinishWeighted(layer, {height, width, size, channels}, channels);
  return layer;
}

// As in a RegNet, or with a dilation along the row. Each tap is whole steps, and may be read in
// place. Half of the borders are padded with the code zero.
Case TapsInPieces() {
  Case layer("Int8Conv2D");
  const int height = OneOf({1, 3, 3}), width = OneOf({2, 3, 3}), groups = OneOf({1, 2, 3});
  const int inputs = OneOf({4, 12, 24, 32}), outputs = groups * OneOf({24, 24, NearAnEdge(66)});
  layer.Set("groups", groups);
  AddWindowInput(layer, height, width, inputs * groups, false);
  Between(0, 1) ? layer.AddValues({0.05, 0}) : layer.AddQuantization(0.05);
  layer.AddQuantization(0.05);
  layer.AddFilter({height, width, inputs, outputs}, outputs, height * width * inputs);
  layer.SetAnyActivation(outputs);
  layer.SetOutputType();
  layer.MaybeAddResidual();
  return layer;
}

// Ends a layer so that its output is the integer sum itself: in float, or as codes of a scale.
template <typename Next>
void FinishWithSums(Case& layer, int zero_point, const Shape& filter, Next next_weight,
                    float code_scale = 0) {
  layer.AddValues({1, static_cast<float>(zero_point)});
  code_scale ? layer.AddValues({code_scale, 128}) : layer.AddValues({1, 0});
  layer.AddInput<int8_t>(DataType::kInt8, filter, next_weight);
  layer.AddValues(std::vector<float>(filter.back(), 1));
  layer.AddValues(std::vector<float>(filter.back(), 0));
  layer.SetOutputType(code_scale ? DataType::kUint8 : DataType::kFloat);
}

void SetPlainWindow(Case& layer, int stride) {
  layer.Set("strides", {1, stride, stride, 1});
  layer.Set("padding", OneOf({"SAME", "VALID", "EXPLICIT"}));
  layer.Set("explicit_paddings",
            {0, 0, Between(0, 3), Between(0, 3), Between(0, 3), Between(0, 3), 0, 0});
}

// Winograd's shapes, large enough for several blocks.
Case Convolution3x3() {
  Case layer("Int8Conv2D");
  const int inputs = NearAnEdge(40), outputs = NearAnEdge(70), most = OneOf({10, 10, 30});
  layer.Set("groups", 1);
  SetPlainWindow(layer, 1);
  layer.AddCodes({OneOf({1, 1, 2}), Between(3, most), Between(3, most), inputs});
  FinishWeighted(layer, {3, 3, inputs, outputs}, outputs);
  return layer;
}

// As in a YOLO. The kernels for Winograd, shallow layers and few outputs apply this swish
// themselves.
Case SwishConvolution() {
  Case layer("Int8Conv2D");
  const auto [size, inputs] =
      OneOf<std::pair<int, int>>({{1, 16}, {1, 24}, {3, 3}, {3, 12}, {3, 64}});
  const int outputs = OneOf({NearAnEdge(32), 16, 48, 64, 72});
  layer.Set("groups", 1);
  SetPlainWindow(layer, inputs == 3 ? 2 : 1);
  layer.AddCodes({1, Between(3, 8), Between(18, 40), inputs});
  layer.AddQuantization(0.05);
  layer.AddQuantization(0.05);
  layer.AddFilter({size, size, inputs, outputs}, outputs, size * size * inputs);
  layer.Set("activation", inputs == 3 ? OneOf({"FAST_SWISH", "FAST_GELU"}) : "FAST_SWISH");
  layer.SetFloats("gains", OneOf<int64_t>({0, 1, outputs}), 3);
  layer.MaybeAddResidual();
  return layer;
}

// Borders whose padding is the code zero, so that a kernel may skip it. Channels are mostly whole
// steps, and the padding may be wider than the filter or the image.
Case ZeroPaddedConvolution() {
  Case layer("Int8Conv2D");
  const int height = OneOf({1, 3, 3, 7}), width = OneOf({1, 3, 3, 7});
  const int inputs = OneOf({4, 8, 12, 20, Between(1, 9)}), outputs = NearAnEdge(70);
  layer.Set("groups", 1);
  layer.Set("strides", {1, OneOf({1, 1, 2}), OneOf({1, 1, 2}), 1});
  layer.Set("dilations", {1, OneOf({1, 1, 2}), width == 1 ? OneOf({1, 2}) : 1, 1});
  layer.Set("padding", OneOf({"SAME", "SAME", "EXPLICIT"}));
  layer.Set("explicit_paddings", {0, 0, height - 1 + Between(0, 1), height - 1, width / 2,
                                  width / 2 + Between(0, 4), 0, 0});
  layer.AddCodes({OneOf({1, 1, 3}), Between(1, 12), Between(1, 12), inputs});
  layer.AddValues({0.05, 0});
  layer.AddQuantization(0.05);
  layer.AddFilter({height, width, inputs, outputs}, outputs, height * width * inputs);
  layer.SetActivation();
  layer.SetOutputType();
  layer.MaybeAddResidual();
  return layer;
}

// As after a ReLU: whole steps are zero, in some pixels or in all. A lone code may be in any byte.
void AddSparseCodes(Case& layer, const Shape& shape) {
  const int rarity = OneOf({1, 2, 8, 30, 3000}), dead_period = OneOf({2, 3, 70, 1000});
  layer.AddInput<uint8_t>(DataType::kUint8, shape, [=, next = 0]() mutable {
    const bool is_dead = next++ % shape.back() / kStepBytes % dead_period == 1;
    return is_dead || Between(1, rarity) > 1 ? 0 : OneOf({1, 128, Between(1, 255)});
  });
  layer.AddValues({0.05, OneOf({0.f, 0.f, 0.f, 0.f, 9.f})});
}

// Lines end before, at and after the end of a mask of live steps.
Case SparseConvolution() {
  Case layer("Int8Conv2D");
  const int height = OneOf({1, 1, 3}), width = OneOf({1, 1, 3}), groups = OneOf({1, 1, 1, 2});
  const int inputs =
      (OneOf({64, 256, 256, 260, 512}) + OneOf({0, 0, -4, 4, Between(-9, 9)})) / width;
  const int outputs = groups * OneOf({17, 32, 48, 64, 72, 100});
  layer.Set("groups", groups);
  SetPlainWindow(layer, OneOf({1, 1, 2}));
  if (height * width == 1 && Between(0, 1)) layer.Set("explicit_paddings", Shape(8));
  AddSparseCodes(layer, {OneOf({1, 1, 2}), Between(3, 7), Between(3, 8), inputs * groups});
  layer.AddQuantization(0.05);
  layer.AddFilter({height, width, inputs, outputs}, outputs, height * width * inputs / 8);
  layer.SetAnyActivation(outputs);
  layer.SetOutputType();
  layer.MaybeAddResidual();
  return layer;
}

// Layers large enough for their live inputs to be listed. Some are dense, and so are read in place.
Case ListedConvolution() {
  Case layer("Int8Conv2D");
  const auto [height, width] =
      OneOf<std::pair<int, int>>({{1, 1}, {1, 1}, {3, 3}, {1, 7}, {5, 1}, {8, 8}});
  const int outputs = OneOf({96, 97, 113, 128, 130, 176});
  const int inputs = std::max(32768 / outputs / height / width, 31) + OneOf({1, 2, Between(1, 70)});
  const int dilation = height * width < 10 ? OneOf({1, 1, 2}) : 1;
  const int extra = height * width > 1 ? 4 : OneOf({1, 5, 12});
  layer.Set("groups", 1);
  SetPlainWindow(layer, OneOf({1, 1, 2}));
  layer.Set("dilations", {1, dilation, dilation, 1});
  if (height * width == 1 && Between(0, 1)) layer.Set("explicit_paddings", Shape(8));
  const Shape shape = {OneOf({1, 1, 2}), (height - 1) * dilation + Between(1, extra),
                       (width - 1) * dilation + Between(1, extra), inputs};
  if (Between(0, 2)) {
    AddSparseCodes(layer, shape);
  } else {
    layer.AddCodes(shape);
    layer.AddValues({0.05, 0});
  }
  layer.AddQuantization(0.05);
  layer.AddFilter({height, width, inputs, outputs}, outputs, height * width * inputs / 8);
  Between(0, 1) ? layer.SetActivation() : layer.SetAnyActivation(outputs);
  layer.SetOutputType();
  layer.MaybeAddResidual();
  return layer;
}

// Weights that leave the inputs of a paired step anything from no window to nearly all codes.
void FinishPaired(Case& layer, int zero_point, const Shape& filter) {
  const int least = OneOf({-128, -100, -40, -40, 0, 20}), most = OneOf({127, 100, 40, 40, 21});
  const int64_t outputs = filter.back();
  layer.ExpectZeroPoint(Between(0, 5) ? zero_point : Between(0, 255));
  FinishWithSums(layer, zero_point, filter, [=, next = 0]() mutable {
    const int weight = Between(least, most);
    return next++ / outputs % 3 ? weight : weight / 3;
  });
}

// Most codes lie near the zero point, and a few, or too many, lie anywhere.
Case PairedConvolution() {
  Case layer("Int8Conv2D");
  const int size = OneOf({1, 1, 1, 3}), outputs = OneOf({64, 65, 96, 112, 130});
  const int inputs = (size == 1 ? 125 : 58) + OneOf({0, 3, 3, Between(0, 70)});
  const int zero_point = OneOf({0, 4, 128, 255, Between(0, 255)});
  const int spread = OneOf({4, 20, 20, 90}), rarity = OneOf({30, 300, 1000, 100000});
  layer.Set("groups", 1);
  layer.SetFloat("input_sparsity", 0);
  SetPlainWindow(layer, size == 1 ? 1 : 2);
  if (size == 1) layer.Set("explicit_paddings", Shape(8));
  layer.AddInput<uint8_t>(DataType::kUint8, {1, Between(4, 9), Between(3, 12), inputs}, [=] {
    const int near = std::clamp(zero_point + Between(-spread, spread), 0, 255);
    return Between(1, rarity) > 1 ? near : OneOf({0, 255, Between(0, 255)});
  });
  if (Between(0, 3)) {
    FinishPaired(layer, zero_point, {size, size, inputs, outputs});
    return layer;
  }
  layer.ExpectZeroPoint(zero_point);
  layer.AddValues({0.05, static_cast<float>(zero_point)});
  layer.AddQuantization(0.05);
  layer.AddInput<int8_t>(DataType::kInt8, {size, size, inputs, outputs},
                         [] { return Between(-30, 30); });
  layer.AddFloats({outputs}, 0.002);
  layer.AddFloats({outputs}, 2);
  layer.SetAnyActivation(outputs);
  layer.MaybeAddResidual();
  return layer;
}

// As after a GELU: a few large values set each row's scale.
Case PairedRowMatMul() {
  Case layer("Int8RowMatMul");
  const int depth = Between(125, 300);
  layer.AddInput<float>(DataType::kFloat, {Between(10, 60), depth},
                        [] { return Between(0, 70) ? Between(-5, 30) / 100.f : 1; });
  FinishPaired(layer, Between(10, 80), {depth, OneOf({64, 100})});
  return layer;
}

// Stems and thin pointwise layers, with rows long enough for several tasks.
Case ShallowConvolution() {
  Case layer("Int8Conv2D");
  const int size = OneOf({1, 3}), outputs = OneOf({8, 12, 16, 24, 32, NearAnEdge(140)});
  const int inputs = size == 3 ? OneOf({1, 3, 4}) : 8 * Between(1, 4) - OneOf({0, 0, 1, 3});
  const int width = Between(0, 9) ? Between(14, 70) : Between(600, 1500);
  layer.Set("groups", 1);
  SetPlainWindow(layer, OneOf({1, 1, 2}));
  layer.Set("dilations", {1, OneOf({1, 1, 2}), 1, 1});
  layer.AddCodes({OneOf({1, 1, 2}), Between(5, width < 100 ? 16 : 5), width, inputs});
  FinishWeighted(layer, {size, size, inputs, outputs}, outputs);
  return layer;
}

// Few outputs from a filter three wide. Some rows are long enough for several tasks.
Case FewOutputs() {
  Case layer("Int8Conv2D");
  const int height = OneOf({1, 2, 3, 3}), inputs = 4 * OneOf({1, 2, 4, Between(1, 12)});
  const int outputs = OneOf({12, 16, 24, 32, Between(1, 33)});
  const int width = Between(0, 4) ? Between(15, 50) : Between(300, 1200);
  layer.Set("groups", 1);
  SetPlainWindow(layer, 1);
  layer.Set("strides", {1, OneOf({1, 1, 2}), 1, 1});
  layer.Set("dilations", {1, OneOf({1, 1, 2}), 1, 1});
  layer.AddCodes({OneOf({1, 1, 2}), Between(5, width < 100 ? 12 : 5), width, inputs});
  FinishWeighted(layer, {height, 3, inputs, outputs}, outputs);
  return layer;
}

// Sums on both sides of 2^25, and the patterns that make the transforms' values largest.
Case WinogradLimits() {
  Case layer("Int8Conv2D");
  // With many outputs, an input plus a weight of over 107 could pass int16 in a paired step.
  const bool is_wide = !Between(0, 2);
  const int inputs = is_wide ? Between(8, 40) : Between(112, 118);
  const int weight = is_wide ? OneOf({107, 108, -128}) : OneOf({-128, 127});
  const int period = is_wide ? 4 : OneOf({1, 1, 2, 3, 4});
  layer.Set("groups", 1);
  SetPlainWindow(layer, 1);
  layer.AddInput<uint8_t>(DataType::kUint8, {1, 7, 7, inputs}, [=, i = 0]() mutable {
    const int pixel = i++ / inputs;
    return period == 1 || (pixel / 7 % period < period / 2) == (pixel % 7 % period < period / 2)
               ? 255
               : 0;
  });
  FinishWithSums(layer, OneOf({0, 0, 200}), {3, 3, inputs, is_wide ? 40 : 3},
                 [=] { return weight; });
  return layer;
}

// The bound on an int16 run is tight where inputs are a multiple of the weights. Each dozen rows
// has such inputs over one stretch of the depth, at a level near where some length of run
// overflows.
Case RunLimits() {
  Case layer("Int8MatMul");
  const int depth = OneOf({Between(1, 70), Between(60, 140), Between(500, 600)}),
            outputs = Between(24, 40);
  const int zero_point = OneOf({0, 0, 128, Between(1, 255)}),
            weight = Between(8, 64) * OneOf({-1, 1});
  const int rows = Between(0, 7) ? Between(1, 70) : Between(140, 310),
            flips = zero_point && Between(0, 1), loud_channel = Between(0, outputs - 1);
  const auto sign = [=](int i) { return flips && i % 3 == 0 ? -1 : 1; };
  int level = 0, loud_row = 0, first = 0, end = 0;
  layer.AddInput<uint8_t>(DataType::kUint8, {rows, depth}, [&, next = 0]() mutable {
    const int row = next / depth, i = next++ % depth;
    if (i == 0 && row % kRowsPerNorm == 0) {
      const int run = 2 << Between(0, kRunKinds - 1), run_bytes = run * kStepBytes;
      level = (32767 / (2 * run * std::abs(weight)) + Between(-4, 2)) *
              (zero_point ? OneOf({-1, 1}) : 1);
      loud_row = row + Between(0, kRowsPerNorm - 1);
      first = Between(0, (depth - 1) / run_bytes) * run_bytes,
      end = first + run_bytes * Between(1, 2);
    }
    const bool is_loud = row == loud_row && i >= first && i < end;
    return std::clamp(zero_point + (is_loud ? level * sign(i) : 0), 0, 255);
  });
  FinishWithSums(layer, zero_point, {depth, outputs}, [=, next = 0]() mutable {
    const int i = next / outputs, channel = next++ % outputs;
    return channel == loud_channel ? weight * sign(i) : Between(-3, 3);
  });
  return layer;
}

// A shallow kernel sums a small row as one run. Some rows are a multiple of one channel's weights
// in one lane, at a level near where that run overflows.
Case SmallRowLimits() {
  Case layer("Int8MatMul");
  const int depth = OneOf({16, 24, 32}), outputs = OneOf({64, 96, Between(65, 140)});
  const int rows = OneOf({Between(16, 40), Between(200, 500)}), zero_point = Between(70, 185);
  const int weight = Between(60, 64), lane = Between(0, 1), loud_channel = Between(0, outputs - 1);
  const int rarity = OneOf({1, 3, 100});
  const auto sign = [=](int i) { return i / 2 % 2 != lane ? 0 : i % 3 ? 1 : -1; };
  layer.AddInput<uint8_t>(DataType::kUint8, {rows, depth}, [=, next = 0, level = 0]() mutable {
    const int i = next++ % depth, limit = 32767 / (depth / 2 * weight);
    if (i == 0) level = Between(1, rarity) > 1 ? 0 : (limit + Between(-4, 2)) * OneOf({-1, 1});
    return zero_point + (level ? level * sign(i) : Between(-20, 20));
  });
  // The results are codes. Only the larger scale leaves room for an overflow to show.
  FinishWithSums(
      layer, zero_point, {depth, outputs},
      [=, next = 0]() mutable {
        const int i = next / outputs, channel = next++ % outputs;
        return channel == loud_channel ? weight * sign(i) : Between(-9, 9);
      },
      OneOf({4, 300, 300}));
  return layer;
}

// Inputs and weights change their sizes along the depth, so a block mixes runs of every length.
// Their signs agree, so a run that is too long overflows.
Case MixedRuns() {
  Case layer("Int8MatMul");
  const int depth = OneOf({Between(9, 140), Between(500, 530), Between(1020, 1100)});
  const int outputs = Between(24, 70), rows = Between(1, 30), zero_point = OneOf({0, 128, 40});
  const auto sizes = [=](int most) {
    std::vector<int> along(depth);
    for (int i = 0; i < depth; ++i)
      along[i] = i % 8 || (i && Between(0, 3)) ? along[i - 1] : Between(1, most);
    return along;
  };
  const std::vector<int> weights = sizes(64), inputs = sizes(OneOf({30, 127, 215}));
  layer.AddInput<uint8_t>(DataType::kUint8, {rows, depth}, [&, next = 0]() mutable {
    const int size = inputs[next++ % depth];
    return std::min(zero_point + Between(size - size / 8, size), 255);
  });
  FinishWithSums(layer, zero_point, {depth, outputs}, [&, next = 0]() mutable {
    const int size = weights[next / outputs], channel = next++ % outputs;
    return channel % 3 == 0 ? size : channel % 3 == 1 ? -size : Between(-size, size);
  });
  return layer;
}

// Enough steps are zero to be listed. One channel has the largest pairs, and the other steps' codes
// lie about the level at which four of them overflow there. Some rows are empty, and some full.
Case StepListLimits() {
  Case layer("Int8MatMul");
  const int depth = OneOf({Between(96, 140), Between(500, 530), Between(1020, 1100)});
  const int outputs = OneOf({Between(17, 70), 128}),
            rows = OneOf({Between(2, 9), Between(2, 9), Between(10, 60), Between(140, 180)});
  const auto [first, second] = OneOf<std::pair<int, int>>(
      {{64, 64}, {-64, -64}, {40, 1}, {127, -127}, {-128, 100}, {-3, 90}, {127, 127}});
  const int largest =
      std::min(std::max({std::abs(first), std::abs(second), std::abs(first + second)}), 128);
  const int level = 32767 / largest / 4, rarity = OneOf({2, 3, 10}),
            loud_channel = Between(0, outputs - 1);
  const int live_bytes = OneOf({15, 15, 5, 10, 1, 2, 4, 8});
  layer.AddInput<uint8_t>(
      DataType::kUint8, {rows, depth}, [=, next = 0, is_live = false]() mutable {
        const int row = next / depth, i = next++ % depth;
        if (i % kStepBytes == 0)
          is_live = row % 17 == 5 || (row % 13 != 3 && Between(1, rarity) == 1);
        return is_live && live_bytes >> i % kStepBytes & 1 ? level + Between(-1, 2) : 0;
      });
  FinishWithSums(layer, 0, {depth, outputs},
                 [=, pair = std::array{first, second}, next = 0]() mutable {
                   const int i = next / outputs, channel = next++ % outputs;
                   return channel == loud_channel ? pair[i % 2] : Between(-9, 9);
                 });
  return layer;
}

// NEON's runs end where the sizes of a lane's weights would pass 255. One lane has stretches that
// add up to about that, and each row meets them with the lowest or the highest codes.
Case WeightRunLimits() {
  Case layer("Int8MatMul");
  const int depth = OneOf({Between(1, 70), Between(60, 200), Between(1000, 1100)}),
            outputs = Between(1, 36), rows = Between(1, 8);
  const int loud_channel = Between(0, outputs - 1), parity = Between(0, 1),
            length = OneOf({2, 2, 4, 6, 8, 16, Between(2, 40), 510, 512}), sign = OneOf({-1, 1}),
            total = Between(254, 257), quiet = Between(0, 1);
  layer.AddInput<uint8_t>(DataType::kUint8, {rows, depth}, [=, next = 0]() mutable {
    const int row = next++ / depth;
    return row < 2 ? row * 255 : OneOf({0, 0, 0, 255});
  });
  FinishWithSums(layer, OneOf({0, 128, 255}), {depth, outputs}, [=, next = 0]() mutable {
    const int i = next / outputs, channel = next++ % outputs, place = i / 2 % length;
    if (channel != loud_channel || i % 2 != parity) return Between(-quiet, quiet);
    const int size = total * (place + 1) / length - total * place / length;
    return std::clamp(sign * size, -128, 127);
  });
  return layer;
}

// The filters with kernels of their own, on images with an inside that needs no copy.
Case SquareDepthwise() {
  Case layer("Int8DepthwiseConv2D");
  const int size = OneOf({3, 3, 5, 7}), most = OneOf({4, 4, 44}),
            channels = OneOf({8, 16, 48, NearAnEdge(70)});
  SetPlainWindow(layer, Between(1, 2));
  layer.AddCodes({1, size + Between(0, most), size + Between(0, most), channels});
  FinishWeighted(layer, {size, size, channels, 1}, channels);
  return layer;
}

// The activations that some kernels apply in registers, in first layers and later ones.
Case CurveInRegisters() {
  Case layer("Int8Conv2D");
  const int inputs = OneOf({3, 3, 8, 16}), outputs = OneOf({16, 32, 64, NearAnEdge(70)});
  layer.Set("groups", 1);
  SetPlainWindow(layer, OneOf({1, 1, 2}));
  layer.AddCodes({1, Between(3, 6), Between(33, 40), inputs});
  layer.AddQuantization(0.05);
  layer.AddQuantization(0.05);
  layer.AddFilter({3, 3, inputs, outputs}, outputs, 3 * 3 * inputs);
  layer.Set("activation", OneOf({"PRELU", "PRELU", "FAST_SWISH", "HARD_SWISH", "FAST_GELU"}));
  layer.SetFloats("slopes", OneOf({1, outputs}), 1.5);
  layer.SetFloats("gains", OneOf({0, 1, outputs}), 3);
  layer.SetOutputType(DataType::kUint8);
  return layer;
}

// Vectors of codes that end within a pixel, at its end, or several pixels on.
Case Depthwise3x3() {
  Case layer("Int8DepthwiseConv2D");
  const int channels =
      OneOf({4, 8, 16, 32, 64, 68, 96, 128, 144, 4 * Between(1, 50), Between(1, 99)});
  SetPlainWindow(layer, Between(1, 2));
  layer.AddCodes(
      {OneOf({1, 1, 2}), Between(3, OneOf({6, 36})), Between(3, 3 + 700 / channels), channels});
  FinishWeighted(layer, {3, 3, channels, 1}, channels);
  return layer;
}

// Channels that are whole vectors, in rows that may be longer than a kernel takes at once.
Case WideDepthwise3x3() {
  Case layer("Int8DepthwiseConv2D");
  const int channels = OneOf({64, 64, 192}), stride = Between(1, 2);
  SetPlainWindow(layer, stride);
  layer.AddCodes({OneOf({1, 1, 2}), Between(3, 6), stride * OneOf({8, Between(30, 36)}), channels});
  FinishWeighted(layer, {3, 3, channels, 1}, channels);
  return layer;
}

Case Depthwise() {
  Case layer("Int8DepthwiseConv2D");
  const int height = OneOf({1, 2, 3, 3, 5}), width = OneOf({1, 3, 3, 4});
  const int channels = NearAnEdge(130), multiplier = OneOf({1, 1, 2, 3});
  AddWindowInput(layer, height, width, channels, false);
  FinishWeighted(layer, {height, width, channels, multiplier}, channels * multiplier);
  return layer;
}

// As in a DeepLab. The dilation may be larger than the image, or than a strip of it.
Case DilatedDepthwise() {
  Case layer("Int8DepthwiseConv2D");
  const int channels = NearAnEdge(70), down = OneOf({2, 2, 3, 6, 18}),
            across = OneOf({down, down, 1});
  const bool is_same = down > 3 || Between(0, 1);
  layer.Set("strides", {1, 1, 1, 1});
  layer.Set("padding", is_same ? "SAME" : "EXPLICIT");
  layer.Set("explicit_paddings",
            {0, 0, Between(0, 7), Between(0, 3), Between(0, 7), Between(0, 3), 0, 0});
  layer.Set("dilations", {1, down, across, 1});
  const int least = is_same ? 1 : 2 * down + 1;
  layer.AddCodes({OneOf({1, 1, 2}), Between(least, 36), Between(least, 12), channels});
  FinishWeighted(layer, {3, 3, channels, 1}, channels);
  return layer;
}

// As on audio, or in networks with very large filters.
Case LongDepthwise() {
  Case layer("Int8DepthwiseConv2D");
  const int height = OneOf({1, 1, 1, Between(6, 13)}),
            width = Between(1, height > 1 ? 13 : OneOf({4, 33, 33}));
  const int channels = OneOf({16, 64, Between(1, 40)}), multiplier = OneOf({1, 1, 2});
  const int stride = OneOf({1, 1, 2, 3});
  SetPlainWindow(layer, stride);
  layer.Set("dilations", {1, 1, stride > 1 ? 1 : OneOf({1, 1, 2}), 1});
  const int columns = 2 * width + Between(0, height > 1 ? 9 : 200);
  layer.AddCodes({1, height + Between(0, height > 1 ? 20 : 2), columns, channels});
  FinishWeighted(layer, {height, width, channels, multiplier}, channels * multiplier);
  return layer;
}

Case MatMul() {
  Case layer("Int8MatMul");
  const int depth = Between(0, 9) ? NearAnEdge(140) : Between(500, 3000), outputs = NearAnEdge(200);
  layer.AddCodes({Between(0, 3) ? NearAnEdge(26) : Between(27, depth < 500 ? 130 : 50), depth});
  FinishWeighted(layer, {depth, outputs}, outputs);
  return layer;
}

Case RowMatMul() {
  Case layer("Int8RowMatMul");
  const int depth = Between(0, 9) ? NearAnEdge(140) : Between(500, 900), outputs = NearAnEdge(140);
  layer.AddFloats({Between(1, 2), Between(0, 3) ? NearAnEdge(26) : Between(27, 130), depth}, 6);
  layer.SetFloats("input_multipliers", OneOf({0, 1, depth}), 40);
  layer.SetFloats("input_offsets", OneOf({0, 1, depth}), 20);
  FinishWeighted(layer, {depth, outputs}, outputs);
  return layer;
}

// As in a transformer.
Case RowMatMulToFloats() {
  Case layer("Int8RowMatMul");
  const int depth = OneOf({NearAnEdge(140), Between(257, 300)}),
            outputs = OneOf({NearAnEdge(140), 64});
  layer.AddFloats({OneOf({1, NearAnEdge(26), Between(27, 60)}), depth}, 6);
  layer.AddQuantization(0.05);
  layer.AddQuantization(0.05);
  layer.AddFilter({depth, outputs}, outputs, depth);
  layer.SetOutputType(DataType::kFloat);
  Between(0, 2) ? layer.AddAddends() : layer.Set("activation", "FAST_GELU");
  return layer;
}

Shape AnyShape() { return {Between(1, 3), Between(1, OneOf({5, 200})), NearAnEdge(140)}; }

Shape BroadcastingTo(const Shape& full) {
  Shape shape(full.begin() + OneOf({0, 0, 0, 1, 3}), full.end());
  for (int64_t& size : shape) size = Between(0, 3) ? size : 1;
  return shape;
}

Case Binary() {
  Case layer(OneOf({"Int8Add", "Int8Mul"}));
  const Shape full = AnyShape();
  for (int operand = 0; operand < 2; ++operand) {
    layer.AddCodes(BroadcastingTo(full));
    layer.AddQuantization(0.02);
  }
  layer.AddQuantization(0.04);
  layer.SetActivation();
  layer.SetOutputType();
  return layer;
}

Case Pool() {
  const bool averages = Between(0, 1);
  Case layer(averages ? "Int8AvgPool" : "Int8MaxPool");
  const int height = Between(1, 4), width = Between(1, 4);
  layer.Set("ksize", {1, height, width, 1});
  AddWindowInput(layer, height, width, NearAnEdge(140), true);
  if (!averages) return layer;
  layer.AddQuantization(0.03);
  layer.AddQuantization(0.03);
  layer.SetActivation();
  layer.SetOutputType();
  return layer;
}

Case Mean() {
  Case layer("Int8Mean");
  layer.Set("axes", OneOf<Shape>({{1}, {0, 1}, {-1}, {0, 2}, {}}));
  layer.SetBool("keep_dims", Between(0, 1));
  layer.AddCodes(AnyShape());
  layer.AddQuantization(0.03);
  layer.AddQuantization(0.03);
  layer.SetOutputType();
  return layer;
}

Case Concat() {
  Case layer("Int8Concat");
  const int count = Between(1, 3), axis = Between(0, 2);
  layer.Set("axis", axis);
  Shape shape = AnyShape();
  for (int i = 0; i < count; ++i) {
    // Long pieces may be rescaled through a table.
    shape[axis] = axis == 2 && !Between(0, 5) ? Between(500, 600) : NearAnEdge(axis == 2 ? 70 : 5);
    layer.AddCodes(shape);
  }
  for (int i = 0; i <= count; ++i) layer.AddQuantization(0.03);
  layer.SetOutputType();
  return layer;
}

void AddAnyFloats(Case& layer, const Shape& shape, float huge) {
  layer.AddInput<float>(DataType::kFloat, shape, [&] {
    return Between(0, 99) ? Between(-512, 512) / 64.f
                          : OneOf({NAN, INFINITY, -INFINITY, huge, -huge});
  });
}

// Few samples lie within random bounds, so the rest take the path of outliers.
void MaybeSetBounds(Case& layer, int64_t channels) {
  if (Between(0, 2)) return;
  layer.SetFloats(OneOf({"input_lows", "input_highs"}), OneOf<int64_t>({1, channels}), 20);
  layer.SetBool("clips", !Between(0, 3));
}

Case Quantize() {
  Case layer("Int8Quantize");
  const Shape shape = AnyShape();
  AddAnyFloats(layer, shape, 3e38f);
  layer.AddQuantization(0.03);
  layer.AddFloats({OneOf<int64_t>({1, shape.back()})}, 2);
  layer.AddFloats({OneOf<int64_t>({1, shape.back()})}, 1);
  layer.SetActivation();
  MaybeSetBounds(layer, shape.back());
  return layer;
}

// Pixels whose constants a kernel may hold in registers. At most one value is out of bounds.
Case QuantizePixels() {
  Case layer("Int8Quantize");
  const int channels = OneOf({1, 2, 3, 3, 4, 5, 12, 48});
  const Shape shape = {Between(1, 2), Between(1, 4000 / channels), channels};
  const int stray = Between(0, 2 * ElementCount(shape));
  layer.AddInput<float>(DataType::kFloat, shape, [=, next = 0]() mutable {
    return next++ == stray ? OneOf({NAN, INFINITY, 30.f, -30.f}) : Between(-64, 64) / 64.f;
  });
  layer.AddQuantization(0.03);
  layer.AddFloats({OneOf({1, channels})}, 2);
  layer.AddFloats({OneOf({1, channels})}, 1);
  layer.SetActivation();
  std::vector<float> lows(OneOf({1, channels})), highs(OneOf({1, channels}));
  for (float& low : lows) low = OneOf({-1, -40});
  for (float& high : highs) high = OneOf({1, 40});
  layer.SetFloats("input_lows", lows);
  layer.SetFloats("input_highs", highs);
  return layer;
}

// Each image has a quantization of its own.
Case ConvolutionBySample() {
  Case layer("Int8Conv2D");
  const int images = Between(1, 3), inputs = NearAnEdge(20), outputs = NearAnEdge(40);
  layer.Set("groups", 1);
  SetPlainWindow(layer, Between(1, 2));
  layer.AddCodes({images, Between(3, 9), Between(3, 9), inputs});
  layer.AddInput<float>(DataType::kFloat, {images, 2}, [index = 0]() mutable {
    return index++ % 2 ? Between(0, 255) : Between(1, 50) / 1000.f;
  });
  layer.AddQuantization(0.03);
  layer.AddFilter({3, 3, inputs, outputs}, outputs, 9 * inputs);
  layer.SetOutputType();
  layer.MaybeAddResidual();
  return layer;
}

Case Dequantize() {
  Case layer("Int8Dequantize");
  layer.AddCodes(AnyShape());
  layer.AddQuantization(0.03);
  return layer;
}

Case FindQuantization() {
  Case layer("Int8FindQuantization");
  AddAnyFloats(layer, {Between(0, 1) ? NearAnEdge(70) : Between(0, 40000)}, OneOf({9.f, 3e38f}));
  return layer;
}

Case FindQuantizationBySample() {
  Case layer("Int8FindQuantization");
  AddAnyFloats(layer, AnyShape(), OneOf({9.f, 3e38f}));
  layer.SetBool("per_sample", true);
  return layer;
}

Case Activation() {
  Case layer("Int8Activation");
  const Shape shape = AnyShape();
  Between(0, 1) ? layer.AddCodes(shape) : layer.AddFloats(shape, OneOf({0.1f, 200.f, 1e9f}));
  layer.AddQuantization(0.03);
  layer.AddQuantization(0.03);
  layer.AddFloats({OneOf<int64_t>({1, shape.back()})}, 2);
  layer.AddFloats({OneOf<int64_t>({1, shape.back()})}, 1);
  layer.SetAnyActivation(shape.back());
  layer.SetOutputType();
  MaybeSetBounds(layer, shape.back());
  return layer;
}

// Each loud code is clipped. The first sample has just as many as are allowed, or one more.
Case ClippedSamples() {
  Case layer("Int8Activation");
  const int samples = OneOf({1, 3, Between(1, 80)}), rarity = OneOf({1, 3, 100});
  const int length = samples < 4 && Between(0, 1) ? Between(8000, 40000) : NearAnEdge(300);
  int loud = 0;
  layer.AddInput<uint8_t>(DataType::kUint8, {samples, length}, [&, index = 0]() mutable {
    const bool is_loud = !Between(0, rarity - 1);
    loud += index++ < length && is_loud;
    return is_loud ? 255 : 0;
  });
  layer.AddValues({1, 0});
  layer.AddValues({1, 0});
  layer.AddValues({OneOf({-40.f, 40.f})});
  layer.AddValues({OneOf({1.f, 254.f})});
  layer.Set("activation", "NONE");
  layer.Set("usual_codes", {1, 254});
  layer.SetFloat("unusual_share", (loud + OneOf({-0.5f, 0.5f})) / length);
  layer.SetOutputType(DataType::kUint8);
  return layer;
}

Case FloatArithmetic() {
  Case layer("Int8Arithmetic");
  const Shape full = AnyShape();
  layer.Set("operation", OneOf({"ADD", "SUB", "MUL", "DIV"}));
  for (int operand = 0; operand < 2; ++operand) layer.AddFloats(BroadcastingTo(full), 3);
  return layer;
}

Case BatchMatMul() {
  Case layer("Int8BatchMatMul");
  const int depth = NearAnEdge(70);
  const auto add_operand = [&](const char* flag, int rows, int columns) {
    const bool transposed = Between(0, 1);
    if (transposed) std::swap(rows, columns);
    layer.SetBool(flag, transposed);
    layer.AddFloats({OneOf({1, 2}), OneOf({1, 3}), rows, columns}, 0.7);
  };
  add_operand("adj_x", Between(0, 9) ? NearAnEdge(20) : Between(190, 400), depth);
  add_operand("adj_y", depth, NearAnEdge(70));
  layer.SetFloat("scale", OneOf({1.f, 0.3f}));
  return layer;
}

Case Softmax() {
  Case layer("Int8Softmax");
  const Shape short_rows = {Between(1, OneOf({70, 300})), Between(1, OneOf({8, 34}))};
  layer.AddFloats(Between(0, 1) ? AnyShape() : short_rows, OneOf({0.1f, 7.f, 200.f}));
  return layer;
}

// Masks are random, pad the keys, are causal, or hide every key.
Case Attention() {
  Case layer("Int8Attention");
  const int queries = Between(0, 15) ? NearAnEdge(40) : Between(129, 140),
            keys = Between(0, 3) ? NearAnEdge(70) : Between(120, 200),
            depth = Between(0, 40) ? NearAnEdge(36) : Between(511, 514);
  const auto add_tokens = [&](const char* order, int count, int channels, float size) {
    const bool tokens_first = Between(0, 1);
    const int samples = OneOf({1, 2}), heads = OneOf({1, 2});
    layer.Set(order, tokens_first ? Shape{0, 2, 1, 3} : Shape{});
    layer.AddFloats({samples, tokens_first ? count : heads, tokens_first ? heads : count, channels},
                    size);
  };
  add_tokens("query_perm", queries, depth, OneOf({0.f, 0.7f, 0.7f, 30.f}));
  add_tokens("key_perm", keys, depth, 2);
  add_tokens("value_perm", keys, NearAnEdge(70), 5);
  layer.Set("output_perm", OneOf<Shape>({{}, {0, 2, 1, 3}}));
  const auto table_shape = [&] {
    return Shape{OneOf({1, 2}), 1, OneOf({1, queries}), OneOf({1, keys, keys, keys})};
  };
  const int biases = Between(0, 1), masks = Between(0, 1), kind = Between(0, 3);
  layer.Set("biases", biases);
  layer.Set("masks", masks);
  if (biases) layer.AddFloats(table_shape(), OneOf({2.f, 1000.f}));
  if (masks) {
    const int length = Between(1, keys);
    layer.AddInput<uint8_t>(DataType::kBool, table_shape(), [=, next = 0]() mutable {
      const int query = next / keys % queries, key = next++ % keys;
      return kind == 0 ? Between(0, 1) : kind == 1 ? key < length : kind == 2 && key <= query;
    });
  }
  layer.SetFloat("scale", OneOf({1.f, 0.3f, -0.3f}));
  layer.SetFloat("masked_score", OneOf({-1e9f, -1e9f, -3.f, -INFINITY}));
  layer.SetBool("zeroes_masked", Between(0, 1));
  layer.SetBool("rounds", Between(0, 2));
  return layer;
}

Case LayerNorm() {
  Case layer("Int8LayerNorm");
  const Shape shape = AnyShape();
  layer.AddFloats(shape, OneOf({0.f, 0.1f, 200.f}));
  for (int i = 0; i < 2; ++i) layer.AddFloats({OneOf<int64_t>({1, shape.back()})}, 2);
  layer.SetFloat("epsilon", 1e-3);
  return layer;
}

Case GroupNorm() {
  Case layer("Int8GroupNorm");
  const int groups = OneOf({1, 2, 3, 8}), channels = groups * Between(1, 9);
  const int pixels = Between(0, 19) ? Between(1, 300) : 140000 / channels;  // Or several blocks.
  layer.AddFloats({Between(1, 2), pixels, channels}, OneOf({0.f, 0.1f, 200.f}));
  for (int i = 0; i < 2; ++i) layer.AddFloats({OneOf({1, channels})}, 2);
  layer.Set("groups", groups);
  layer.SetFloat("epsilon", 1e-3);
  return layer;
}

Case Embedding() {
  Case layer("Int8Embedding");
  const int rows = Between(2, 40);  // As a seed of the fuzzers, it is given ids 0 and 1.
  layer.AddInput<int32_t>(DataType::kInt32, {Between(1, 3), Between(1, 200)},
                          [=] { return Between(0, rows - 1); });
  const bool is_transposed = Between(0, 1);
  const int length = NearAnEdge(140);
  layer.AddInput<int8_t>(DataType::kInt8, is_transposed ? Shape{length, rows} : Shape{rows, length},
                         [] { return Between(-128, 127); });
  layer.AddFloats({rows}, 0.1);
  layer.SetBool("transposed", is_transposed);
  return layer;
}

Case Recurrent() {
  Case layer("Int8Recurrent");
  const int gates = OneOf({4, 3, 1}), is_wide = !Between(0, 9);
  // Threads share out the units of a wide layer, and else the samples.
  const int units = is_wide ? OneOf({256, Between(257, 400)}) : NearAnEdge(70);
  const int steps = Between(1, is_wide ? 3 : 6);
  const int samples = OneOf({1, 1, 2, Between(3, is_wide ? 6 : 40)});
  layer.AddFloats({steps, samples, gates * units}, 2);
  layer.AddFilter({units, gates * units}, gates * units, units);
  for (int i = 0; i <= gates / 4; ++i) layer.AddFloats({samples, units}, 1);
  if (Between(0, 1)) {
    layer.AddInput<uint8_t>(DataType::kBool, {steps, samples, 1}, [] { return Between(0, 1); });
  }
  layer.Set("cell", gates == 4 ? "LSTM" : gates == 3 ? "GRU" : "SIMPLE");
  layer.SetBool("gives_all_steps", Between(0, 1));
  layer.SetBool("zeroes_masked", Between(0, 1));
  return layer;
}

// A resize, or a move that shares its copying.
Case Resampling() {
  const int kind = Between(0, 4), block = Between(1, 3);
  const char* const ops[] = {"Int8ResizeBilinear", "Int8ResizeNearest", "Int8DepthToSpace",
                             "Int8Transpose", "Int8Tile"};
  Case layer(ops[kind]);
  const bool is_relative = Between(0, 1), aligns_corners = Between(0, 1);
  layer.Set("size", {Between(1, is_relative ? 3 : 30), Between(1, is_relative ? 3 : 30)});
  layer.SetBool("relative", is_relative);
  layer.SetBool("align_corners", aligns_corners);
  layer.SetBool("half_pixel_centers", !aligns_corners && Between(0, 1));
  layer.Set("block_size", block);
  layer.Set("perm", OneOf<Shape>({{0, 3, 1, 2}, {0, 2, 1, 3}, {3, 2, 1, 0}}));
  layer.Set("multiples", {1, Between(1, 2), Between(1, 3), Between(1, 2)});
  const Shape shape = {Between(1, 2), Between(1, 20), Between(1, 20),
                       NearAnEdge(70 / block / block) * block * block};
  kind&& Between(0, 1) ? layer.AddFloats(shape, 1) : layer.AddCodes(shape);
  if (kind) return layer;
  layer.AddQuantization(0.03);
  layer.AddQuantization(0.03);
  layer.SetOutputType();
  return layer;
}

Case Move() {
  const int kind = Between(0, 2);
  const char* const ops[] = {"Int8Pad", "Int8Slice", "Int8Reshape"};
  Case layer(ops[kind]);
  layer.Set("paddings", {0, 0, Between(0, 2), Between(0, 2), OneOf({0, 3}), OneOf({0, 9})});
  layer.Set("begin", {0, Between(-3, 3), OneOf({0, 1})});
  layer.Set("end", {kMaxElements, OneOf({-1, 300}), OneOf({-2, 300})});
  layer.Set("strides", {1, Between(1, 3), OneOf({1, 1, 2})});
  layer.Set("kept_axes", Between(0, 2));
  kind&& Between(0, 1) ? layer.AddFloats(AnyShape(), 1) : layer.AddCodes(AnyShape());
  if (kind == 0) layer.AddQuantization(0.03);
  if (kind == 2) layer.AddInput<int32_t>(DataType::kInt32, {1}, [] { return -1; });
  return layer;
}

// The bytes are random, or all at an end of their range.
void AddGroupedWeights(Case& layer, int inputs, int outputs) {
  const int bits = OneOf({4, 5, 6, 8}), kind = Between(0, 5);
  const int64_t panels = DivideUp(outputs, kBlockChannels), groups = DivideUp(inputs, kGroupInputs);
  layer.Set("bits", bits);
  layer.Set("shape", {inputs, outputs});
  layer.AddInput<uint8_t>(DataType::kUint8, {panels, groups, bits * kBlockBytesPerBit}, [=] {
    return kind == 0 ? 255 : kind == 1 ? 128 : kind == 2 ? OneOf({0, 127, 128}) : Between(0, 255);
  });
  layer.AddInput<uint16_t>(DataType::kBfloat16, {panels, groups, kBlockChannels},
                           [] { return Between(0x3900, 0x3b00) | OneOf({0, 0x8000}); });
  layer.AddFloats({OneOf({1, inputs})}, 2);
}

// A group with one value rotates into codes that are all at an end, where int16 could overflow.
Case GroupMatMul() {
  Case layer("Int8GroupMatMul");
  const int inputs = NearAnEdge(200), rows = Between(0, 9) ? NearAnEdge(20) : Between(47, 150);
  const int outputs = rows > 4 || Between(0, 5) ? NearAnEdge(100) : Between(1000, 1100);
  const bool has_spikes = !Between(0, 2);
  layer.AddInput<float>(DataType::kFloat, {1, rows, inputs}, [=, next = 0]() mutable {
    return has_spikes && next++ % inputs % kGroupInputs ? 0 : Between(-1024, 1024) / 256.f;
  });
  AddGroupedWeights(layer, inputs, outputs);
  layer.AddFloats({OneOf({1, inputs})}, has_spikes ? 0 : 1);
  layer.AddFloats({OneOf({1, outputs})}, 1);
  layer.SetAnyActivation(outputs);
  return layer;
}

Case GroupEmbedding() {
  Case layer("Int8GroupEmbedding");
  const int rows = Between(2, 40);
  layer.AddInput<int32_t>(DataType::kInt32, {Between(1, 3), Between(1, 60)},
                          [=] { return Between(0, rows - 1); });
  AddGroupedWeights(layer, NearAnEdge(140), rows);
  return layer;
}

Case CacheWrite() {
  Case layer("Int8CacheWrite");
  const int samples = Between(1, 2), length = Between(1, 9), depth = Between(1, 9);
  layer.Set("part", {-1, Between(0, 2), -1, -1});
  layer.AddFloats({samples, 3, length, depth}, 1);
  layer.AddFloats({samples, Between(1, length), OneOf({depth, 1})}, 1);
  layer.AddInput<int32_t>(DataType::kInt32, {3}, [] { return Between(-1, 9); });
  return layer;
}

// Grouped queries on a cache that is partly filled.
Case AttentionOnCache() {
  Case layer("Int8Attention");
  const int queries = OneOf({1, 1, NearAnEdge(20)}), past = Between(0, 70), depth = NearAnEdge(20);
  const int keys = past + queries + Between(0, 80), samples = Between(1, 2);
  const bool has_groups = Between(0, 1);
  layer.AddFloats(
      has_groups ? Shape{samples, queries, 2, 2, depth} : Shape{samples, queries, 4, depth}, 1);
  for (int i = 0; i < 2; ++i) layer.AddFloats({samples, 2, keys, 2, depth}, 2);
  layer.AddInput<uint8_t>(DataType::kBool, {queries, keys}, [=, next = 0]() mutable {
    const int query = next / keys, key = next++ % keys;
    return key <= past + query;
  });
  for (const char* order : {"query_perm", "key_perm", "value_perm"})
    layer.Set(order, has_groups ? Shape{0, 2, 3, 1, 4} : Shape{0, 2, 1, 3});
  layer.Set("key_part", {-1, 0, -1, -1, -1});
  layer.Set("value_part", {-1, 1, -1, -1, -1});
  has_groups ? layer.SetBool("has_groups", true) : layer.Set("key_heads", {0, 0, 1, 1});
  layer.SetFloat("score_cap", OneOf({0, 0, 1, 20}));
  layer.SetFloat("scale", 0.3);
  layer.SetFloat("masked_score", -1e9);
  layer.SetBool("zeroes_masked", Between(0, 1));
  layer.SetBool("rounds", Between(0, 1));
  return layer;
}

Case Rotary() {
  Case layer("Int8Rotary");
  const int tokens = Between(1, 9), depth = 2 * NearAnEdge(40);
  layer.AddFloats({Between(1, 2), tokens, Between(1, 3), depth}, 3);
  const Shape table = OneOf<Shape>({{1, tokens, 1, depth}, {2, tokens, 1, depth}, {depth}});
  for (int i = 0; i < 2; ++i) layer.AddFloats(table, 1);
  return layer;
}

Case RowRemainder() {
  Case layer("Int8RowRemainder");
  layer.AddFloats({Between(1, 3), Between(1, 40), NearAnEdge(150)}, 6);
  layer.Set("zero_point", OneOf({0, 255, Between(1, 254)}));
  return layer;
}

// As in a network with gates: short rows, a gate, and floats that may be clamped.
Case PixelMatMul() {
  Case layer("Int8RowMatMul");
  const int depth =
      Between(0, 9) ? OneOf({8 * Between(1, 12), NearAnEdge(70)}) : Between(200, 1100);
  const int outputs = NearAnEdge(100);
  layer.AddFloats({Between(1, 3), Between(1, depth < 200 ? 10 : 3), Between(1, 9), depth}, 6);
  layer.SetFloats("input_multipliers", OneOf({0, depth}), 4);
  layer.AddQuantization(1);
  layer.AddValues({1, 0});
  layer.AddFilter({depth, outputs}, outputs, depth);
  layer.SetOutputType(DataType::kFloat);
  if (Between(0, 5)) {
    layer.Set("activation",
              OneOf({"NONE", "RELU", "RELU6", "HARD_SWISH", "FAST_SWISH", "FAST_GELU"}));
  } else {
    layer.AddAddends();
  }
  layer.AddGate(OneOf({Case::Gate::kNone, Case::Gate::kByChannel, Case::Gate::kByValue}));
  return layer;
}

// The first layer of such a network.
Case StemToFloats() {
  Case layer("Int8Conv2D");
  const int outputs = OneOf({16, 24, 32, NearAnEdge(80)});
  layer.Set("groups", 1);
  SetPlainWindow(layer, Between(1, 2));
  layer.AddCodes({Between(1, 2), Between(3, 7), Between(30, 70), 3});
  layer.AddQuantization(0.05);
  layer.AddValues({1, 0});
  layer.AddFilter({3, 3, 3, outputs}, outputs, 27);
  layer.SetOutputType(DataType::kFloat);
  layer.Set("activation", OneOf({"HARD_SWISH", "FAST_SWISH"}));
  return layer;
}

// Mostly the filters that have tiles, on rows of every width up to a few tiles.
Case FloatDepthwise() {
  Case layer("Int8FloatDepthwise");
  const int height = OneOf({1, 3, 3, 5}), width = OneOf({2, 3, 3, 5, 5, 7});
  const int channels = NearAnEdge(50), dilation = OneOf({1, 1, 1, 1, 2});
  layer.Set("strides", {1, Between(1, 2), OneOf({1, 1, 2, 2, 3}), 1});
  layer.Set("dilations", {1, Between(1, 2), dilation, 1});
  layer.Set("padding", OneOf({"SAME", "SAME", "VALID", "EXPLICIT"}));
  layer.Set("explicit_paddings",
            {0, 0, Between(0, 6), Between(0, 3), Between(0, 3), Between(0, 3), 0, 0});
  const Shape shape = {Between(1, 2), 2 * height + (Between(0, 19) ? Between(-1, 2) : 33),
                       (width - 1) * dilation + Between(1, 30), channels};
  layer.AddFloats(shape, 4);
  layer.AddInput<int16_t>(DataType::kInt16, {height, width, channels, 1},
                          [] { return Between(-32768, 32767); });
  layer.AddFloats({channels}, 1e-5);
  layer.AddFloats({channels}, 2);
  Between(0, 3) ? layer.SetAnyActivation(1)
                : layer.Set("activation", OneOf({"HARD_SWISH", "FAST_SWISH"}));
  return layer;
}

Case RmsNorm() {
  Case layer = LayerNorm();
  layer.SetBool("centers", false);
  return layer;
}

}  // namespace

const std::vector<Sweep>& Sweeps() {
  static const std::vector<Sweep> sweeps = {{Convolution, 500},
                                            {Convolution3x3, 150},
                                            {WinogradLimits, 90},
                                            {RunLimits, 600},
                                            {Depthwise, 400},
                                            {SquareDepthwise, 200},
                                            {MatMul, 500},
                                            {Binary, 300},
                                            {Pool, 300},
                                            {Mean, 100},
                                            {Concat, 100},
                                            {Quantize, 200},
                                            {Dequantize, 50},
                                            {FindQuantization, 100},
                                            {RowMatMul, 200},
                                            {Activation, 300},
                                            {FloatArithmetic, 100},
                                            {BatchMatMul, 100},
                                            {Softmax, 100},
                                            {LayerNorm, 100},
                                            {Embedding, 50},
                                            {Resampling, 200},
                                            {WeightRunLimits, 400},
                                            {Move, 100},
                                            {ConvolutionBySample, 60},
                                            {FindQuantizationBySample, 50},
                                            {ZeroPaddedConvolution, 200},
                                            {ClippedSamples, 100},
                                            {SparseConvolution, 150},
                                            {ListedConvolution, 40},
                                            {PairedConvolution, 80},
                                            {PairedRowMatMul, 30},
                                            {RowMatMulToFloats, 80},
                                            {LongDepthwise, 90},
                                            {ShallowConvolution, 150},
                                            {Depthwise3x3, 200},
                                            {WideDepthwise3x3, 40},
                                            {QuantizePixels, 200},
                                            {Attention, 250},
                                            {Recurrent, 100},
                                            {GroupMatMul, 250},
                                            {GroupEmbedding, 30},
                                            {CacheWrite, 30},
                                            {AttentionOnCache, 40},
                                            {Rotary, 20},
                                            {RmsNorm, 20},
                                            {MixedRuns, 60},
                                            {StepListLimits, 100},
                                            {PixelMatMul, 200},
                                            {FloatDepthwise, 150},
                                            {CurveInRegisters, 40},
                                            {SmallRowLimits, 60},
                                            {GroupNorm, 60},
                                            {NarrowGroups, 120},
                                            {RowRemainder, 20},
                                            {SwishConvolution, 80},
                                            {StemToFloats, 30},
                                            {FewOutputs, 80},
                                            {TapsInPieces, 100},
                                            {DilatedDepthwise, 80}};
  return sweeps;
}

}  // namespace graphpress

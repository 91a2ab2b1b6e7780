// Every kernel path must give the reference's bytes, over seeded sweeps of shapes and values.
// ops_test.py checks those bytes against the documented arithmetic.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iostream>
#include <random>

#include "tools/engine/program.h"
#include "tools/kernels/dispatch.h"

namespace graphpress {

extern const Kernels kEmulatedAvxVnniKernels, kEmulatedAvx512VnniKernels, kEmulatedAmxKernels;

namespace {

std::mt19937 generator(20240229);

int Between(int low, int high) { return low + generator() % (high - low + 1); }

template <typename T>
T OneOf(std::initializer_list<T> options) {
  return options.begin()[generator() % options.size()];
}

// At, just below or just above an edge of some path's tile, or anywhere.
int NearAnEdge(int limit) {
  const Kernels& kernels =
      *OneOf({&kReferenceKernels, SupportedKernels().front(), &kEmulatedAvx512VnniKernels});
  const GemmTile& tile = kernels.gemm_tile;
  const int edge = OneOf({kStepBytes, tile.rows, tile.lanes, tile.lanes * tile.vectors,
                          4 * tile.lanes, Between(1, limit)});
  return std::clamp(edge * Between(1, 2) + Between(-1, 1), 1, limit);
}

// One layer with its inputs.
class Case {
 public:
  explicit Case(const char* op) : node_(BytesField(1, "layer") + BytesField(2, op)), text_(op) {}

  void Set(const char* name, const char* value) { Add(name, BytesField(2, value), value); }
  void Set(const char* name, int value) { Add(name, IntField(3, value), std::to_string(value)); }
  void Set(const char* name, const Shape& values) {
    std::string list;
    for (int64_t value : values) list += IntField(3, value);
    Add(name, BytesField(1, list), ToString(values));
  }
  void SetBool(const char* name, bool value) { Add(name, IntField(5, value), value ? "1" : "0"); }

  void SetOutputType() {
    const DataType type = Between(0, 3) ? DataType::kUint8 : DataType::kFloat;
    Add("out_type", IntField(6, static_cast<int>(type)), TypeName(type));
  }
  void SetActivation() { Set("activation", OneOf({"NONE", "NONE", "RELU", "RELU6"})); }

  template <typename T, typename Next>
  void AddInput(DataType type, const Shape& shape, Next next) {
    std::vector<uint8_t>& bytes = storage_.emplace_back(ElementCount(shape) * sizeof(T));
    std::generate_n(reinterpret_cast<T*>(bytes.data()), ElementCount(shape), next);
    inputs_.push_back({type, shape, bytes.data()});
    text_ += " " + ToString(shape);
  }

  void AddCodes(const Shape& shape) {
    const int kind = Between(0, 3);
    AddInput<uint8_t>(DataType::kUint8, shape, [&] {
      return kind == 0 ? 255 : kind == 1 ? OneOf({0, 255}) : Between(0, 255);
    });
  }

  void AddFloats(const Shape& shape, float size) {
    AddInput<float>(DataType::kFloat, shape, [&] { return size * Between(-1024, 1024) / 1024; });
  }

  // Powers of two make ties common, which tests the rounding.
  void AddQuantization(float typical_scale) {
    const float values[] = {
        OneOf({std::exp2(std::round(std::log2(typical_scale))),
               typical_scale * Between(500, 2000) / 1000, typical_scale,
               Between(0, 9) ? typical_scale : 1e-12f}),
        static_cast<float>(OneOf({0, 128, 255, Between(0, 255), Between(64, 192)}))};
    AddInput<float>(DataType::kFloat, {2}, [next = values]() mutable { return *next++; });
  }

  // From weights that overflow int16 in every pair, to ones that allow the longest runs.
  void AddFilter(const Shape& shape, int64_t channels, int64_t depth) {
    const int kind = Between(0, 7);
    AddInput<int8_t>(DataType::kInt8, shape, [&] {
      const int weights[] = {-128,
                             127,
                             OneOf({-128, 127}),
                             OneOf({-65, -64, 0, 64, 65}),
                             OneOf({16, 16, 17}),
                             -OneOf({32, 32, 33}),
                             Between(-9, 9),
                             Between(-128, 127)};
      return weights[kind];
    });
    const float gain =
        (kind == 6 ? 8 : 64) * (kind == 0 || kind == 1 ? 2.f * depth : std::sqrt(depth));
    AddFloats({channels}, 1 / gain);
    AddFloats({channels}, 2);
  }

  std::string Run(const Kernels& kernels, int threads, Shape* shape = nullptr) const {
    const Node node(node_);
    std::vector<Tensor> feeds;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!FindLayerType(node.op).IsConstant(i)) feeds.push_back(inputs_[i]);
    }
    std::string bytes;
    const auto allocate = [&](int, const Tensor& tensor) {
      if (shape) *shape = tensor.shape;
      bytes.assign(tensor.Bytes() + 256, '!');  // A write past the end would show in the excess.
      return bytes.data();
    };
    Program(Network::FromLayer(node, inputs_, kernels)).Run({feeds, allocate, threads});
    return bytes;
  }

  void MaybeAddResidual() {
    if (Between(0, 1)) return;
    Shape shape;
    Run(kReferenceKernels, 1, &shape);
    AddCodes(shape);
    AddQuantization(0.02);
  }

  const std::string& text() const { return text_; }

 private:
  void Add(const char* name, const std::string& value, const std::string& text) {
    node_ += BytesField(5, BytesField(1, name) + BytesField(2, value));
    text_ += std::string(" ") + name + "=" + text;
  }

  std::string node_, text_;
  std::vector<std::vector<uint8_t>> storage_;
  std::vector<Tensor> inputs_;
};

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
  layer.SetActivation();
  layer.SetOutputType();
  layer.MaybeAddResidual();
}

Case Convolution() {
  Case layer("Int8Conv2D");
  const int height = OneOf({1, 1, 2, 3}), width = OneOf({1, 1, 3, 5}),
            groups = OneOf({1, 1, 1, 2, 3});
  const int inputs = NearAnEdge(36 / groups), outputs = groups * NearAnEdge(132 / groups);
  layer.Set("groups", groups);
  AddWindowInput(layer, height, width, inputs * groups, false);
  FinishWeighted(layer, {height, width, inputs, outputs}, outputs);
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

Case MatMul() {
  Case layer("Int8MatMul");
  const int depth = Between(0, 9) ? NearAnEdge(140) : Between(500, 3000), outputs = NearAnEdge(200);
  layer.AddCodes({NearAnEdge(26), depth});
  FinishWeighted(layer, {depth, outputs}, outputs);
  return layer;
}

Shape AnyShape() { return {Between(1, 3), Between(1, OneOf({5, 200})), NearAnEdge(140)}; }

Case Binary() {
  Case layer(OneOf({"Int8Add", "Int8Mul"}));
  const Shape full = AnyShape();
  for (int operand = 0; operand < 2; ++operand) {
    Shape shape(full.begin() + OneOf({0, 0, 0, 1, 3}), full.end());
    for (int64_t& size : shape) size = Between(0, 3) ? size : 1;
    layer.AddCodes(shape);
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
    shape[axis] = NearAnEdge(axis == 2 ? 70 : 5);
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

Case Quantize() {
  Case layer("Int8Quantize");
  const Shape shape = AnyShape();
  AddAnyFloats(layer, shape, 3e38f);
  layer.AddQuantization(0.03);
  layer.AddFloats({OneOf<int64_t>({1, shape.back()})}, 2);
  layer.AddFloats({OneOf<int64_t>({1, shape.back()})}, 1);
  layer.SetActivation();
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

int Sweep() {
  std::vector<const Kernels*> paths = SupportedKernels();
  paths.insert(paths.end(),
               {&kEmulatedAvxVnniKernels, &kEmulatedAvx512VnniKernels, &kEmulatedAmxKernels});
  for (const Kernels* kernels : paths) std::cout << "path: " << kernels->name << "\n";
  const std::pair<Case (*)(), int> sweeps[] = {{Convolution, 500}, {Depthwise, 400},
                                               {MatMul, 500},      {Binary, 300},
                                               {Pool, 300},        {Mean, 100},
                                               {Concat, 100},      {Quantize, 200},
                                               {Dequantize, 50},   {FindQuantization, 100}};
  int passed = 0, failed = 0;
  for (const auto& [make, count] : sweeps) {
    for (int i = 0; i < count; ++i) {
      const Case layer = make();
      const std::string expected = layer.Run(kReferenceKernels, 1);
      for (const Kernels* kernels : paths) {
        const int threads = Between(kernels == &kReferenceKernels ? 2 : 1, 3);
        const bool same = layer.Run(*kernels, threads) == expected;
        ++(same ? passed : failed);
        if (!same)
          std::cout << kernels->name << ", " << threads << " threads: " << layer.text() << "\n";
      }
    }
  }
  std::cout << passed << " passed, " << failed << " failed\n";
  return failed != 0;
}

}  // namespace
}  // namespace graphpress

int main() { return graphpress::Sweep(); }

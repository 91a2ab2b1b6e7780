// Random blocks around a depthwise layer give one thread's bytes when threads take them in bands.

#include <atomic>
#include <iostream>

#include "tests/engine/case.h"
#include "tests/engine/outcome.h"
#include "tools/engine/program.h"
#include "tools/kernels/dispatch.h"

namespace graphpress {
namespace {

class RandomBlock {
 public:
  explicit RandomBlock(bool holds_floats)
      : shape_{OneOf({1, 1, 1, 2}), Between(10, 30), Between(10, 24), OneOf({3, 8, 16})} {
    const std::string zero = graph_.Filled(DataType::kFloat, {1}, 0.f);
    const std::string bounds = Floats("input_lows", {-4}) + Floats("input_highs", {4});
    last_.quantization = NewQuantization(1 / 32.f);
    last_.codes = graph_.Add(
        "Int8Quantize",
        {graph_.Input(DataType::kFloat, shape_), last_.quantization, graph_.Ones(1), zero}, bounds);
    last_.channels = shape_[3];
    region_ = graph_.RegionNode({holds_floats ? AddFloatBlocks() : AddBlocks()}, 2);
  }

  // The outcomes of a usual sample, of one that leaves the input's bounds, and of a weak one.
  std::string Run(const Kernels& kernels, int threads) const {
    const auto program = Program::FromRegion(Region(Node(region_)), {}, kernels);
    std::string outcomes;
    for (const float size : {4.f, 9.f, 1.f}) {
      std::vector<float> values(ElementCount(shape_));
      for (size_t i = 0; i < values.size(); ++i) values[i] = size * (i * i % 257 / 128.f - 1);
      std::vector<Tensor> feeds = {{DataType::kFloat, shape_, values.data()}};
      std::vector<float> results;
      Tensor output;
      const auto allocate = [&](int, const Tensor& tensor) {
        results.resize(tensor.Size() + 1);
        return (output = {tensor.type, tensor.shape, results.data()}).data;
      };
      program->Run({feeds, allocate, threads});
      outcomes += Outcome(output);
    }
    return outcomes;
  }

 private:
  struct Value {
    std::string codes, quantization;
    int64_t channels;
  };

  std::string AddBlocks() {
    const Value input = last_;
    const bool has_residual = Between(0, 2) == 0;
    for (int blocks = OneOf({1, 1, 2}); blocks; --blocks) {
      const int taps = OneOf({1, 1, 1, 3});
      AddLayer(false, taps, OneOf({20, 48, 64, 128}), Window(taps, has_residual || taps == 1));
      const int size = OneOf({3, 3, 5, 2});
      AddLayer(true, size, last_.channels, Window(size, has_residual));
      AddLayer(false, 1, input.channels, Window(1, true), has_residual ? &input : nullptr);
    }
    return graph_.Add("Int8Dequantize", {last_.codes, last_.quantization});
  }

  // As in a network with gates. A first convolution turns the codes into floats.
  std::string AddFloatBlocks() {
    const std::string unit = graph_.Constant(DataType::kFloat, {2}, BytesOf(std::vector{1.f, 0.f}));
    const std::string rows = NewQuantization(1), floats = Type("out_type", DataType::kFloat);
    const auto add = [&](const char* op, Names inputs, auto weight, const Shape& filter,
                         int64_t outputs, const std::string& attributes) {
      std::vector<decltype(weight)> weights(ElementCount(filter));
      for (auto& each : weights) each = Between(-60, 60);
      const DataType type = sizeof weight == 1 ? DataType::kInt8 : DataType::kInt16;
      inputs.insert(inputs.end(), {graph_.Constant(type, filter, BytesOf(weights)),
                                   graph_.Filled(DataType::kFloat, {outputs}, 0.005f),
                                   graph_.Filled(DataType::kFloat, {outputs}, 0.1f)});
      last_.channels = outputs;
      return graph_.Add(op, inputs,
                        attributes + Text("activation", OneOf({"NONE", "RELU", "HARD_SWISH"})));
    };
    std::string x =
        add("Int8Conv2D", {last_.codes, last_.quantization, unit}, int8_t{},
            {3, 3, last_.channels, 24}, 24, Window(3, true) + Int("groups", 1) + floats);
    for (int blocks = Between(1, 2); blocks; --blocks) {
      const int size = OneOf({3, 5}), outputs = OneOf({20, 64, 128});
      const int64_t inputs = last_.channels;
      x = add("Int8FloatDepthwise", {x}, int16_t{}, {size, size, inputs, 1}, inputs,
              Window(size, false));
      if (Between(0, 1)) {
        const std::string axes = graph_.Sizes({1, 2});
        x = graph_.Add("Mul", {x, graph_.Add("Mean", {x, axes}, Bool("keep_dims", true))});
      }
      x = add("Int8RowMatMul", {x, rows, unit}, int8_t{}, {inputs, outputs}, outputs, floats);
    }
    return x;
  }

  std::string NewQuantization(float scale) {
    const std::vector<float> values = {scale, OneOf({128.f, 100.f})};
    return graph_.Constant(DataType::kFloat, {2}, BytesOf(values));
  }

  std::string Window(int taps, bool keeps_size) {
    const int stride = keeps_size || has_shrunk_ ? 1 : OneOf({1, 2, 2, 3});
    const int dilation = taps <= 3 ? OneOf({1, 1, 1, 2}) : 1;
    const bool pads_to_same = keeps_size || has_shrunk_ || Between(0, 1);
    has_shrunk_ |= stride > 1 || !pads_to_same;
    return Ints("strides", {1, stride, stride, 1}) + Ints("dilations", {1, dilation, 1, 1}) +
           Text("padding", pads_to_same ? "SAME" : OneOf({"VALID", "EXPLICIT"})) +
           Ints("explicit_paddings", {0, 0, Between(0, 3), Between(0, 3), 1, Between(0, 1), 0, 0});
  }

  // Some ranges are too narrow. Whether a sample is then computed again depends on an exact count.
  void AddLayer(bool is_depthwise, int taps, int64_t outputs, const std::string& window,
                const Value* residual = nullptr) {
    const Shape filter = {taps, taps, last_.channels, is_depthwise ? 1 : outputs};
    std::vector<int8_t> weights(ElementCount(filter));
    for (int8_t& weight : weights) weight = Between(-60, 60);
    const float scale = 1 / (35 * std::sqrt(float(weights.size() / outputs)));
    const std::string quantization = NewQuantization(OneOf({0.1f, 0.1f, 0.1f, 0.03f}));
    Names inputs = {last_.codes,
                    last_.quantization,
                    quantization,
                    graph_.Constant(DataType::kInt8, filter, BytesOf(weights)),
                    graph_.Filled(DataType::kFloat, {outputs}, scale),
                    graph_.Filled(DataType::kFloat, {outputs}, 0.1f)};
    if (residual) inputs.insert(inputs.end(), {residual->codes, residual->quantization});
    const std::string attributes = window + Int("groups", 1) + Ints("usual_codes", {1, 254}) +
                                   Float("unusual_share", Between(1, 120) / 1000.f);
    last_ = {graph_.Add(is_depthwise ? "Int8DepthwiseConv2D" : "Int8Conv2D", inputs, attributes),
             quantization, outputs};
  }

  GraphWriter graph_;
  Shape shape_;
  Value last_;
  bool has_shrunk_ = false;
  std::string region_;
};

std::atomic<int64_t> computed = 0;

void CountingGemm(const GemmTask& task) {
  computed += task.input.count * task.panel.channels;
  kReferenceKernels.gemm(task);
}

// Bands compute some rows twice, which shows that they were used.
bool UsesBands(const RandomBlock& block) {
  Kernels kernels = kReferenceKernels;
  kernels.gemm = CountingGemm, kernels.rates.bytes = 100;
  computed = 0;
  block.Run(kernels, 1);
  const int64_t once = computed.exchange(0);
  block.Run(kernels, 2);
  return computed > once;
}

}  // namespace
}  // namespace graphpress

int main() {
  using namespace graphpress;
  int wrong = 0, banded[2] = {};  // Of the blocks with codes, and with floats.
  constexpr int kBlocks = 210, kSpiedBlocks = 15, kComparedBlocks = 60;
  for (int i = 0; i < kBlocks; ++i) {
    const bool holds_floats = i % 3 == 2;
    const RandomBlock block(holds_floats);
    Kernels kernels = SelectedKernels();
    kernels.rates.bytes = 100;  // So that the same chains pay on every CPU.
    const std::string expected = block.Run(kernels, 1);
    for (const int threads : {2, Between(3, 7)}) {
      if (block.Run(kernels, threads) == expected) continue;
      std::cout << "block " << i << " differs on " << threads << " threads\n";
      ++wrong;
    }
    // No sweep reaches the sums that a depthwise layer makes for a mean.
    if (holds_floats && i < kComparedBlocks && block.Run(kReferenceKernels, 1) != expected) {
      std::cout << "block " << i << " differs from the reference path\n";
      ++wrong;
    }
    if (i < kSpiedBlocks) banded[holds_floats] += UsesBands(block);
  }
  std::cout << wrong << " wrong results; " << banded[0] << " and " << banded[1] << " of "
            << kSpiedBlocks << " in bands\n";
  return wrong || banded[0] < 3 || banded[1] < 2;
}

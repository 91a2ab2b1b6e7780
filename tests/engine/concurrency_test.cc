// Eight threads call one Program with more shapes than it keeps, and get the serial bytes.

#include <atomic>
#include <iostream>
#include <thread>

#include "tests/engine/case.h"
#include "tests/engine/outcome.h"
#include "tools/engine/program.h"
#include "tools/kernels/dispatch.h"

namespace graphpress {
namespace {

constexpr int kChannels = 32, kShapes = 20;

std::string RegionOfLayers() {
  GraphWriter graph;
  std::string x = graph.Input(DataType::kUint8, {});
  const std::string unit = graph.Ones(2),
                    scales = graph.Filled(DataType::kFloat, {kChannels}, 0.002f);
  const std::string window = Ints("strides", {1, 1, 1, 1}) + Text("padding", "SAME");
  for (const auto& [op, outputs] :
       {std::pair("Int8Conv2D", kChannels), {"Int8DepthwiseConv2D", 1}}) {
    std::vector<int8_t> weights(9 * kChannels * outputs);
    for (int8_t& weight : weights) weight = Between(-30, 40);
    const std::string filter =
        graph.Constant(DataType::kInt8, {3, 3, kChannels, outputs}, BytesOf(weights));
    x = graph.Add(op, {x, unit, unit, filter, scales, scales, x, unit}, window + Int("groups", 1));
  }
  return graph.RegionNode(
      {graph.Add("Int8AvgPool", {x, unit, unit}, window + Ints("ksize", {1, 2, 2, 1}))});
}

std::string ResultOf(const Program& program, int shape, int threads) {
  std::vector<Tensor> feeds = {
      {DataType::kUint8, {1 + shape % 3, 9 + 2 * shape, 30 - shape, kChannels}}};
  std::vector<uint8_t> codes(feeds[0].Size()), results;
  for (size_t i = 0; i < codes.size(); ++i) codes[i] = i * i % 41;
  feeds[0].data = codes.data();
  Tensor output;
  const auto allocate = [&](int, const Tensor& tensor) {
    results.resize(tensor.Bytes());
    output = {tensor.type, tensor.shape, results.data()};
    return output.data;
  };
  program.Run({feeds, allocate, threads});
  return Outcome(output);
}

int CountWrongResults() {
  const std::string node = RegionOfLayers();
  Kernels kernels = SelectedKernels();
  kernels.rates.bytes = 1e-6;  // So that the callers race to make Winograd's weights.
  const auto serial = Program::FromRegion(Region(Node(node)), {}, SelectedKernels());
  const auto shared = Program::FromRegion(Region(Node(node)), {}, kernels);
  std::vector<std::string> expected;
  for (int shape = 0; shape < kShapes; ++shape) expected.push_back(ResultOf(*serial, shape, 1));
  std::atomic<int> wrong = 0;
  std::vector<std::thread> callers;
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&, caller] {
      for (int i = 0; i < 60; ++i) {
        const int shape = (caller + i * i) % kShapes;
        wrong += ResultOf(*shared, shape, 1 + i % 3) != expected[shape];
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
  return wrong;
}

}  // namespace
}  // namespace graphpress

int main() {
  const int wrong = graphpress::CountWrongResults();
  std::cout << wrong << " wrong results\n";
  return wrong != 0;
}

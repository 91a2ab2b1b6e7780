// Each kind of unsound graph gets its own refusal, from the op library's loader and the runtime's.

#include <cmath>
#include <iostream>

#include "tests/engine/graph_writer.h"
#include "tests/fuzz/checks.h"
#include "tools/kernels/memory_limit.h"

namespace graphpress {
namespace {

constexpr DataType kFloat = DataType::kFloat, kCodes = DataType::kUint8, kWeights = DataType::kInt8;
const Shape kImage = {1, 4, 4, 2};

int failures = 0;

void Expect(const Verdict& verdict, const char* words, int line) {
  if (words ? !verdict.ran && verdict.text.find(words) != std::string::npos : verdict.ran) return;
  std::cout << "line " << line << ": " << (verdict.ran ? "it ran" : verdict.text) << "\n";
  ++failures;
}

// `write` returns the output's name. Without words, the graph must run.
template <typename Write>
void InRegion(const char* words, const Write& write, int line = __builtin_LINE()) {
  GraphWriter graph;
  const std::string bytes = graph.GraphOfRegion({write(graph)});
  for (const auto check : {CheckRegion, CheckGraph}) {
    Expect(check(bytes, MemoryLimit::DefaultBytes()), words, line);
  }
}

template <typename Write>
void InGraph(const char* words, const Write& write, int line = __builtin_LINE()) {
  GraphWriter graph;
  write(graph);
  Expect(CheckGraph(graph.Graph(), MemoryLimit::DefaultBytes()), words, line);
}

std::string Window(int64_t stride = 1, int64_t padding = 0) {
  return Ints("strides", {1, stride, stride, 1}) + Text("padding", "EXPLICIT") +
         Ints("explicit_paddings", {0, 0, padding, padding, padding, padding, 0, 0});
}

// A later attribute replaces an earlier one.
auto Filtered(const char* op, std::string attributes, float scale = 1) {
  return [=](GraphWriter& g) {
    const std::string unit = g.Constant(kFloat, {2}, BytesOf(std::vector{scale, 0.0f}));
    const int outputs = op == std::string("Int8Conv2D") ? 1 : 2;
    return g.Add(op,
                 {g.Input(kCodes, kImage), unit, unit, g.Filled<int8_t>(kWeights, {2, 2, 2, 1}, 1),
                  g.Ones(outputs), g.Ones(outputs)},
                 Window() + Int("groups", 1) + attributes);
  };
}

auto Moved(const char* op, std::string attributes, Shape shape = kImage) {
  return [=](GraphWriter& g) { return g.Add(op, {g.Input(kFloat, shape)}, attributes); };
}

void TestAttributes() {
  for (const char* op : {"Int8Conv2D", "Int8DepthwiseConv2D"}) {
    InRegion(nullptr, Filtered(op, ""));
    InRegion("strides cannot be 0", Filtered(op, Window(0)));
    InRegion("a padding cannot be -1", Filtered(op, Window(1, -1)));
    InRegion("a padded size cannot be", Filtered(op, Window(1, kMaxElements)));
    InRegion("dilated filter", Filtered(op, Ints("dilations", {1, kMaxElements, 1, 1})));
    InRegion("upgrade graphpress", Filtered(op, Text("activation", "A_NEWER_CURVE")));
    for (const float scale : {0.f, -1.f, 1e-40f, NAN, INFINITY}) {
      InRegion("a positive scale", Filtered(op, "", scale));
    }
  }
  InRegion("do not divide", Filtered("Int8Conv2D", Int("groups", 0)));
  InRegion("each axis once", Moved("Int8Transpose", Ints("perm", {0, 1, 2, 4})));
  InRegion("over 254 axes", Moved("Int8Transpose", Ints("perm", Shape(100000))));
  InRegion("over 254 axes", Moved("Int8Softmax", "", Shape(255, 1)));
  InRegion("does not take activation 'GELU'", [](GraphWriter& g) {
    const std::string x = g.Input(kCodes, kImage), unit = g.Ones(2);
    return g.Add("Int8Add", {x, unit, x, unit, unit}, Text("activation", "GELU"));
  });
  InRegion("the multiplier holds inf", [](GraphWriter& g) {
    return g.Add("Int8Quantize",
                 {g.Input(kFloat, kImage), g.Ones(2), g.Filled(kFloat, {1}, INFINITY), g.Ones(1)});
  });
  InGraph("smaller than its window", Moved("MaxPool", Window(1, 2) + Ints("ksize", {1, 2, 2, 1})));
}

void TestWeights() {
  const auto product = [](Shape shape, std::string weights, int64_t scales = 1) {
    return [=](GraphWriter& g) {
      return g.Add("Int8MatMul", {g.Input(kCodes, {1, shape[0]}), g.Ones(2), g.Ones(2),
                                  g.Constant(kWeights, shape, weights), g.Ones(scales), g.Ones(1)});
    };
  };
  InRegion(nullptr, product({65793, 1}, std::string(65793, -128)));
  InRegion("could pass int32", product({65794, 1}, std::string(65794, -128)));
  InRegion("has 3 bytes, but its shape needs 4", product({4, 1}, "abc"));
  InRegion("filter_scales must have shape [1]", product({4, 1}, "abcd", 2));
  InRegion("is negative or over", product({4, -1}, "abcd"));
  InRegion("is negative or over", product({4, int64_t{1} << 62}, ""));
  InRegion("could pass int32", [](GraphWriter& g) {
    const std::string x = g.Add("Int8Tile", {g.Input(kCodes, {1})}, Ints("multiples", {9000000}));
    return g.Add("Int8Mean", {x, g.Ones(2), g.Ones(2)}, Ints("axes", {0}) + Bool("keep_dims", 0));
  });
  InRegion("is not in a table of 1 rows", [](GraphWriter& g) {
    return g.Add("Int8Embedding",
                 {g.Input(DataType::kInt32, {64}), g.Constant(kWeights, {1, 2}, "ab"), g.Ones(1)});
  });
}

void TestStructure() {
  const auto cycle = [](GraphWriter& g) {
    g.Add("Int8Softmax", {"node1"});
    return g.Add("Int8Softmax", {g.Add("Int8Softmax", {"node0"})});
  };
  InGraph("in a cycle", cycle);
  InRegion("node", cycle);
  InRegion("cannot hold another", [](GraphWriter& g) { return g.Add("Int8Region", {}); });
  InRegion("upgrade graphpress", Moved("Relu", ""));
  for (const char* op : {"Int8Pad", "Int8Conv2D", "Int8LayerNorm"}) {
    InRegion("too few inputs", [=](GraphWriter& g) { return g.Add(op, {}); });
  }
  for (const char* port : {":", ":-1", ":4294967296"}) {
    InGraph("not a node", [=](GraphWriter& g) { g.Add("Relu", {g.Input(kFloat, {1}) + port}); });
  }
  InGraph("lacks these ops: two lines", Moved("two\nlines", ""));

  GraphWriter graph;
  const std::string output = Moved("Int8Softmax", "")(graph), whole = graph.GraphOfRegion({output});
  for (const auto check : {CheckRegion, CheckGraph}) {
    Expect(check(graph.GraphOfRegion({output}, 99), 1 << 20), "format version 99", __LINE__);
    Expect(check(whole.substr(0, whole.size() - 1), 1 << 20), "cut short", __LINE__);
  }
}

// A variable that is always true, in TensorFlow 1's form.
void TestEndlessLoop() {
  InGraph("passed 200 iterations", [](GraphWriter& g) {
    const std::string first = g.Add("Enter", {g.Ones(1)}, Text("frame_name", "loop"));
    const size_t number = std::stoi(first.substr(4));
    const std::string merge = g.Add("Merge", {first, "node" + std::to_string(number + 5)});
    const std::string gate = g.Add("Switch", {merge, g.Add("LoopCond", {merge})});
    g.Add("NextIteration", {g.Add("Neg", {gate + ":1"})});
    g.Add("Exit", {gate});
  });
}

// Refused before anything is allocated, and so whatever memory this machine has.
void TestLimits() {
  const auto declared = [](GraphWriter& g, int64_t count) {
    return g.Constant(kFloat, {count}, "");
  };
  InGraph("over 2000000000 elements", [&](GraphWriter& g) { declared(g, 25'000'000'000); });
  InGraph("past 2 GiB", [&](GraphWriter& g) { g.Add("Relu", {declared(g, 1'000'000'000)}); });
  InGraph("past 2 GiB", [&](GraphWriter& g) {
    for (int i = 0; i < 100; ++i) declared(g, 100'000'000);
  });
  InGraph("pass 4 GiB",
          [](GraphWriter& g) { g.Add("Fill", {g.Sizes({kMaxElements}), g.Ones(1)}); });
  InGraph("pass 4 GiB", [](GraphWriter& g) {
    g.Add("Range", {g.Sizes({0}), g.Sizes({kMaxElements}), g.Sizes({1})});
  });
  InGraph("over 65536 outputs", Moved("Unpack", "", {kMaxElements, 0}));
  InRegion("over 2000000000 elements", Moved("Int8Tile", Ints("multiples", {1, 40000, 40000, 1})));
  InRegion("more than the limit", [](GraphWriter& g) {
    const std::string x = Moved("Int8Tile", Ints("multiples", {kMaxElements}), {1})(g);
    const std::string a = g.Add("Int8Softmax", {x}), b = g.Add("Int8Softmax", {x});
    const std::string sum = g.Add("Int8Arithmetic", {a, b}, Text("operation", "ADD"));
    return g.Add("Int8Arithmetic", {x, sum}, Text("operation", "ADD"));
  });
  InGraph("over 1000000 nodes", [](GraphWriter& g) {
    for (size_t i = 0; i <= kMaxNodes; ++i) g.nodes += BytesField(1, "");
  });
}

// They have no address, which UBSan minds.
void TestEmptyOperandsRun() {
  InRegion(nullptr, [](GraphWriter& g) {
    return g.Add("Int8BatchMatMul", {g.Input(kFloat, {0, 20}), g.Input(kFloat, {0, 20})},
                 Bool("adj_x", true) + Bool("adj_y", false) + Float("scale", 1));
  });
}

// Nothing recurses over a graph, or takes the cube of its size.
void TestLargeGraphsRun() {
  InRegion(nullptr, [](GraphWriter& g) {
    std::string x = g.Input(kFloat, {2});
    for (int i = 0; i < 20000; ++i) x = g.Add("Int8Softmax", {x});
    return x;
  });
  InGraph(nullptr, [](GraphWriter& g) {
    const std::string x = g.Input(kFloat, {2});
    Names parts(3000);
    for (std::string& part : parts) part = g.Add("Exp", {x});
    g.Add("Pack", parts);
  });
}

}  // namespace
}  // namespace graphpress

int main() {
  graphpress::TestAttributes();
  graphpress::TestWeights();
  graphpress::TestStructure();
  graphpress::TestEndlessLoop();
  graphpress::TestLimits();
  graphpress::TestEmptyOperandsRun();
  graphpress::TestLargeGraphsRun();
  return graphpress::failures != 0;
}

#include "tools/benchmark/tensorflow/flops.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <set>

namespace graphpress {
namespace {

// The nodes that follow a Switch or an Enter, up to the Merge or Exit that ends its construct.
std::set<std::string> GuardedNodes(const std::vector<const Node*>& nodes) {
  std::multimap<std::string, const Node*> readers;
  std::vector<const Node*> pending;
  for (const Node* node : nodes) {
    for (const std::string& input : node->inputs) readers.emplace(Edge(input).node, node);
    if (node->op == "Switch" || node->op == "Enter") pending.push_back(node);
  }
  std::set<std::string> guarded;
  while (!pending.empty()) {
    const Node* node = pending.back();
    pending.pop_back();
    if (node->op == "Merge" || node->op == "Exit" || !guarded.insert(node->name).second) continue;
    const auto [first, end] = readers.equal_range(node->name);
    for (auto reader = first; reader != end; ++reader) pending.push_back(reader->second);
  }
  return guarded;
}

// The shapes of a node's result, and of those of its inputs that its count needs.
struct Shapes {
  Shape result;
  std::vector<Shape> inputs;
};

// How to count an op. py/graphpress/graph/cost.py counts the same ops from static shapes, and a
// test holds the two equal.
struct Rule {
  std::vector<int> inputs;
  int64_t (*count)(const Node&, const Shapes&);
};

// The weights of a filter, for one index of its last `axes` axes.
int64_t Taps(const Shape& filter, size_t axes) {
  const auto end = filter.end() - std::min(axes, filter.size());
  return std::accumulate(filter.begin(), end, int64_t{1}, std::multiplies<>());
}

int64_t Convolution(const Node&, const Shapes& shapes) {
  return ElementCount(shapes.result) * Taps(shapes.inputs[0], 1);
}

int64_t Depthwise(const Node&, const Shapes& shapes) {
  return ElementCount(shapes.result) * Taps(shapes.inputs[0], 2);
}

int64_t TransposedConvolution(const Node&, const Shapes& shapes) {
  return ElementCount(shapes.inputs[1]) * Taps(shapes.inputs[0], 1);
}

int64_t MatMul(const Node& node, const Shapes& shapes) {
  const bool is_transposed = node.BoolOr("transpose_b", false) || node.BoolOr("adj_y", false);
  return ElementCount(shapes.result) * shapes.inputs[0].rbegin()[is_transposed ? 0 : 1];
}

// Each result sums over the first operand's labels that the result lacks.
int64_t Einsum(const Node& node, const Shapes& shapes) {
  const std::string_view equation = node.String("equation");
  const std::string_view result = equation.substr(equation.find("->"));
  const std::string_view labels = equation.substr(0, equation.find_first_of(",-"));
  const Shape& first = shapes.inputs[0];
  std::map<char, int64_t> summed;
  for (size_t i = 0; i < labels.size(); ++i) {
    if (labels[i] == '.' || result.find(labels[i]) != result.npos) continue;
    // The labels after an ellipsis count from the last axis.
    summed[labels[i]] = first.at(i < labels.find('.') ? i : first.size() + i - labels.size());
  }
  int64_t count = ElementCount(shapes.result);
  for (const auto& [label, size] : summed) count *= size;
  return count;
}

const Rule* RuleOf(const Node& node) {
  static const std::map<std::string, Rule> rules = {
      {"MatMul", {{1}, MatMul}},
      {"BatchMatMul", {{1}, MatMul}},
      {"BatchMatMulV2", {{1}, MatMul}},
      {"BatchMatMulV3", {{1}, MatMul}},
      {"_FusedMatMul", {{1}, MatMul}},
      {"QuantizedMatMul", {{1}, MatMul}},
      {"Einsum", {{0}, Einsum}},
      {"Conv", {{1}, Convolution}},
      {"Conv2D", {{1}, Convolution}},
      {"Conv3D", {{1}, Convolution}},
      {"_FusedConv2D", {{1}, Convolution}},
      {"QuantizedConv2D", {{1}, Convolution}},
      {"FusedPadConv2D", {{2}, Convolution}},
      {"FusedResizeAndPadConv2D", {{3}, Convolution}},
      {"DepthwiseConv2dNative", {{1}, Depthwise}},
      {"_FusedDepthwiseConv2dNative", {{1}, Depthwise}},
      {"Conv2DBackpropInput", {{1, 2}, TransposedConvolution}},
      {"Conv3DBackpropInputV2", {{1, 2}, TransposedConvolution}},
  };
  const auto found = rules.find(node.op);
  return found == rules.end() ? nullptr : &found->second;
}

// Runs the call to learn the shapes of some tensors. A session cannot fetch one that it is fed.
std::map<std::string, Shape> ShapesOf(const std::set<std::string>& tensors, const Request& call,
                                      Session& session) {
  Request request = {call.failure_context, call.inputs, call.values, {}, {}};
  std::map<std::string, Shape> shapes;
  std::vector<std::string> fetched;
  for (const std::string& name : tensors) {
    const TF_Output tensor = session.Output(name, "--graph");
    const auto fed = std::find_if(call.inputs.begin(), call.inputs.end(), [&](TF_Output input) {
      return input.oper == tensor.oper && input.index == tensor.index;
    });
    if (fed != call.inputs.end()) {
      shapes[name] = ShapeOf(call.values[fed - call.inputs.begin()]);
    } else {
      request.outputs.push_back(tensor);
      fetched.push_back(name);
    }
  }
  if (fetched.empty()) return shapes;
  const std::vector<TensorHandle> results = session.Run(request);
  for (size_t i = 0; i < fetched.size(); ++i) shapes[fetched[i]] = ShapeOf(results[i].get());
  return shapes;
}

}  // namespace

int64_t CountBuiltinMultiplyAdds(const std::vector<const Node*>& nodes, const Request& call,
                                 Session& session) {
  const std::set<std::string> guarded = GuardedNodes(nodes);
  std::vector<const Node*> layers;
  std::set<std::string> tensors;
  for (const Node* node : nodes) {
    if (!RuleOf(*node) || guarded.count(node->name)) continue;
    layers.push_back(node);
    tensors.insert(node->name);
    for (int index : RuleOf(*node)->inputs) tensors.insert(node->inputs.at(index));
  }
  const std::map<std::string, Shape> known = ShapesOf(tensors, call, session);
  int64_t total = 0;
  for (const Node* node : layers) {
    const Rule& rule = *RuleOf(*node);
    Shapes shapes = {known.at(node->name), {}};
    for (int index : rule.inputs) shapes.inputs.push_back(known.at(node->inputs[index]));
    total += rule.count(*node, shapes);
  }
  return total;
}

}  // namespace graphpress

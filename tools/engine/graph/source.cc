#include "tools/engine/graph/source.h"

#include "tools/engine/ops/op.h"
#include "tools/graphdef/graph_def.h"
#include "tools/graphdef/limits.h"

namespace graphpress {

Source::Source(const std::vector<Node>& nodes, const Functions& functions, bool is_function)
    : nodes_(nodes), functions_(functions), is_function_(is_function) {
  for (const Node& node : nodes) {
    Require(by_name_.emplace(node.name, &node).second, "two nodes are named '", node.name,
            "': export the frozen graph again");
  }
}

const Node* Source::Find(const std::string& name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

Edge Source::Parse(const std::string& tensor) const {
  Edge edge(tensor);
  if (!is_function_ || edge.port < 0) return edge;
  const size_t colon = edge.node.find(':');
  if (colon == edge.node.npos) {
    edge.node = ":" + edge.node;
    return edge;
  }
  const std::string output = edge.node.substr(colon + 1);
  edge.node.resize(colon);
  const Node* node = Find(edge.node);
  if (!node) return edge;
  Names outputs;
  int each = 1;
  if (const auto callee = functions_.find(node->op); callee != functions_.end()) {
    outputs = callee->second.output_names;
  } else if (const Op* op = FindOp(node->op); op && op->output_names) {
    outputs = Split(op->output_names, ' ');
    each = op->TensorsPerName(*node);
  }
  // An output that is not listed gets a port past the others.
  if (!outputs.empty()) {
    edge.port = (std::find(outputs.begin(), outputs.end(), output) - outputs.begin()) * each +
                std::min(edge.port, each - 1);
  }
  return edge;
}

const Node& Source::Producer(const Node& reader, size_t input) const {
  const Node* node =
      input < reader.inputs.size() ? Find(Parse(reader.inputs[input]).node) : nullptr;
  Require(node, "the loop is broken at node '", reader.name, "': export the frozen graph again");
  return *node;
}

const Loop& Source::LoopOf(const Node& exit) const {
  for (size_t i = 0, count = enters_.empty() ? nodes_.size() : 0; i < count; ++i) {
    const Node& node = nodes_[i];
    if (node.op == "Enter") enters_.emplace(node.String("frame_name"), &node);
    if (node.op != "Merge" && node.op != "Switch" && node.op != "Exit") continue;
    for (const std::string& input : node.inputs) loop_readers_.emplace(Parse(input).node, &node);
  }
  const Node& merge = Producer(Producer(exit, 0), 0);
  const Node& enter = Producer(merge, Producer(merge, 0).op != "Enter");
  const std::string_view frame = enter.String("frame_name");
  if (!loops_.count(frame)) loops_.emplace(frame, ReadLoop(frame));
  return loops_.at(frame);
}

// Each variable is Enter → Merge → Switch → Exit, and comes back to its Merge through
// NextIteration.
Loop Source::ReadLoop(std::string_view frame) const {
  const auto readers = [&](const Node& node, const char* op) {
    std::vector<const Node*> found;
    for (auto [each, end] = loop_readers_.equal_range(node.name); each != end; ++each) {
      if (each->second->op == op) found.push_back(each->second);
    }
    return found;
  };
  const auto tensor = [&](const Node& node, const char* output, int port) {
    return is_function_ ? node.name + ":" + output + ":0" : node.name + ":" + std::to_string(port);
  };
  Loop loop;
  for (auto [each, end] = enters_.equal_range(frame); each != end; ++each) {
    const Node& enter = *each->second;
    Require(!enter.inputs.empty(), "node '", enter.name, "' has too few inputs");
    loop.waits_for.insert(loop.waits_for.end(), enter.inputs.begin() + 1, enter.inputs.end());
    if (enter.BoolOr("is_constant", false)) {
      loop.variables.push_back({enter.inputs[0], "", {tensor(enter, "output", 0)}});
      continue;
    }
    for (const Node* merge : readers(enter, "Merge")) {
      const Node& next = Producer(*merge, &Producer(*merge, 0) == &enter);
      Require(next.op == "NextIteration", "node '", merge->name, "' has no NextIteration");
      Loop::Variable variable = {
          enter.inputs[0], tensor(next, "data", 0), {tensor(*merge, "output", 0)}};
      for (const Node* gate : readers(*merge, "Switch")) {
        if (Producer(*gate, 1).op != "LoopCond") continue;
        loop.condition = gate->inputs[1];
        variable.inside.push_back(tensor(*gate, "output_true", 1));
        for (const Node* exit : readers(*gate, "Exit")) variable.exits.push_back(exit->name);
      }
      loop.variables.push_back(std::move(variable));
    }
  }
  Require(!loop.condition.empty(), "the loop '", frame, "' has no LoopCond");
  return loop;
}

Region::Region(const Node& node) {
  // Version 1 holds only 8-bit layers. Version 2 holds any ops that have no effects. Version 3
  // may also take weights as inputs.
  constexpr int kNewestFormat = 3;
  const int64_t version = node.Int("format_version");
  Require(version >= 1 && version <= kNewestFormat, "the region has format version ", version,
          ", but this release reads versions up to ", kNewestFormat, ": upgrade graphpress");
  inputs = node.Strings("input_names");
  outputs = node.Strings("output_names");
  const auto is_weight = [](std::string_view name) {
    return name.rfind("shared_weights/", 0) == 0;
  };
  if (version >= 3)
    weight_count = std::find_if_not(inputs.rbegin(), inputs.rend(), is_weight) - inputs.rbegin();
  nodes = ParseNodes(node.String("graph"));
  functions = ParseFunctions(node.String("graph"));
  const auto check = [&](const std::vector<Node>& some) {
    for (const Node& inner : some) {
      AtNode(inner.name, [&] {
        Require(inner.op != node.op, "a region cannot hold another");
        if (version == 1 && inner.op != "Const" && inner.op != "Placeholder")
          FindLayerType(inner.op);
      });
    }
  };
  check(nodes);
  for (const auto& [name, function] : functions) check(function.nodes);
  CheckLimits(nodes, functions);
}

}  // namespace graphpress

#include "tools/graphdef/graph_def.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "tools/graphdef/error.h"
#include "tools/graphdef/limits.h"

namespace graphpress {
namespace {

// Of the names' ends, since it takes the product of their lengths.
size_t EditDistance(std::string_view a, std::string_view b) {
  constexpr size_t kLetters = 128;
  for (std::string_view* name : {&a, &b})
    name->remove_prefix(std::max(name->size(), kLetters) - kLetters);
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter != b[i - 1]);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

// In the model's order, by the rules of runtime/graph_def.py.
std::vector<int64_t> OutputPorts(const Node& node) {
  for (const char* op :
       {"Assert", "PrintV2", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"}) {
    if (node.op == op) return {};
  }
  const bool is_call = node.op == "PartitionedCall" || node.op == "StatefulPartitionedCall";
  if (!is_call && node.op != "IdentityN") return {0};
  std::vector<int64_t> ports(node.TypeCount(is_call ? "Tout" : "T"));
  std::iota(ports.begin(), ports.end(), 0);
  std::vector<int64_t> order = node.IntsIfAny("_output_order"), sorted = order;
  std::sort(sorted.begin(), sorted.end());
  return sorted == ports ? order : ports;
}

}  // namespace

Names Split(const std::string& text, char separator) {
  Names parts(text.empty() ? 0 : 1);
  for (char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else if (letter != ' ' || !parts.back().empty()) {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string Join(const Names& parts, const char* separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text += (i ? separator : "") + parts[i];
  return text;
}

std::string Nearest(const std::string& name, Names names) {
  std::vector<std::pair<size_t, std::string>> ranked;
  for (std::string& known : names) {
    const size_t in_scope = EditDistance(name, known.substr(known.rfind('/') + 1)) + 1;
    ranked.emplace_back(std::min(EditDistance(name, known), in_scope), "'" + known + "'");
  }
  std::sort(ranked.begin(), ranked.end());
  names.clear();
  for (size_t i = 0; i < std::min<size_t>(ranked.size(), 3); ++i) names.push_back(ranked[i].second);
  return Join(names, ", ");
}

std::string FullName(const std::string& tensor) {
  const Edge edge(tensor);
  return edge.node + ":" + std::to_string(edge.port);
}

GraphDef::GraphDef(std::string graph_def) : owned_(std::move(graph_def)), serialized_(owned_) {
  Parse();
}

GraphDef::GraphDef(std::string_view graph_def, Storage storage)
    : owned_(storage == Storage::kOwned ? graph_def : ""),
      serialized_(storage == Storage::kOwned ? owned_ : graph_def),
      storage_(storage) {
  Parse();
}

void GraphDef::Parse() {
  nodes_ = ParseNodes(serialized_);
  Require(!nodes_.empty(), "the graph has no nodes: give a frozen, binary GraphDef");
  for (const Node& node : nodes_) {
    Require(by_name_.emplace(node.name, &node).second, "two nodes are named '", node.name,
            "': export the frozen graph again");
  }
  functions_ = ParseFunctions(serialized_);
  CheckLimits(nodes_, functions_);
}

const Node& GraphDef::Find(const std::string& tensor, const std::string& source) const {
  const std::string name = Edge(tensor).node;
  if (const auto found = by_name_.find(name); found != by_name_.end()) return *found->second;
  Names names;
  for (const Node& node : nodes_) names.push_back(node.name);
  Fail(source, " names '", tensor, "', which is not a node of the graph; the nearest are ",
       Nearest(name, names));
}

Names GraphDef::LikelyOutputs() const {
  if (by_name_.count("output")) return {"output"};  // The original benchmark_model's default.
  const std::set<std::string> others = {"Const", "Assign", "Placeholder", "NoOp"};
  std::set<std::string> read;
  for (const Node& node : nodes_) {
    for (const std::string& input : node.inputs) read.insert(Edge(input).node);
  }
  Names outputs;
  for (const Node& node : nodes_) {
    if (!read.count(node.name) && !others.count(node.op)) outputs.push_back(node.name);
  }
  return outputs;
}

Names GraphDef::LikelyOutputTensors() const {
  Names tensors;
  for (const std::string& name : LikelyOutputs()) {
    for (const int64_t port : OutputPorts(*by_name_.at(name)))
      tensors.push_back(port ? name + ":" + std::to_string(port) : name);
  }
  return tensors;
}

std::vector<const Node*> GraphDef::Needed(Names roots, const Names& fed,
                                          bool with_control_edges) const {
  std::set<std::string> given;
  for (const std::string& name : fed) {
    given.insert({FullName(name), FullName("^" + Edge(name).node)});
  }
  std::set<const Node*> needed;
  while (!roots.empty()) {
    const std::string tensor = std::move(roots.back());
    roots.pop_back();
    if (given.count(FullName(tensor))) continue;
    const Node& node = Find(tensor, "a node's input");
    if (!needed.insert(&node).second) continue;
    for (const std::string& input : node.inputs) {
      if (with_control_edges || Edge(input).port >= 0) roots.push_back(input);
    }
  }
  return {needed.begin(), needed.end()};
}

}  // namespace graphpress

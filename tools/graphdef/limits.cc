#include "tools/graphdef/limits.h"

#include <algorithm>

#include "tools/graphdef/error.h"

namespace graphpress {
namespace {

constexpr int64_t kMaxConstantBytes = int64_t{2} << 30;

// Of TensorFlow's TensorProto and DataType.
enum Field { kValueType = 1, kValueShape = 2, kStrings = 8 };
constexpr int kStringType = 7;

int64_t LongestList(const Message& tensor) {
  constexpr int kVarints[] = {7, 10, 11, 13, 16, 17};
  constexpr std::pair<int, int> kBytesOfEach[] = {{5, 4}, {6, 8}, {9, 8}, {12, 16}};
  size_t longest = tensor.AllBytes(kStrings).size();
  for (int field : kVarints) longest = std::max(longest, tensor.Ints(field).size());
  for (const auto& [field, item_bytes] : kBytesOfEach) {
    size_t bytes = 0;
    for (std::string_view packed : tensor.AllBytes(field)) bytes += packed.size();
    longest = std::max(longest, bytes / item_bytes);
  }
  return longest;
}

// At the least. The last value that a Const lists stands for all that it does not.
int64_t ExpandedBytes(const Node& node) {
  if (node.op != "Const" || !node.Has("value")) return 0;
  const Message tensor = node.TensorProtoOf("value");
  const int64_t count = ElementCount(ParseShape(tensor.Child(kValueShape)).value_or(Shape{-1}));
  const int64_t type = tensor.Int(kValueType), listed = LongestList(tensor);
  // TensorFlow's optimizer would write the surplus past the end of its buffer.
  Require(listed <= std::max<int64_t>(count, 1), "it lists ", listed,
          " values, too many for its shape: export the graph again");
  if (type == kStringType) {
    return count * 8 + std::max<int64_t>(count - listed, 0) * tensor.Bytes(kStrings).size();
  }
  return count * (IsStorable(type) ? ElementBytes(StorageType(type)) : 1);
}

// What some nodes come to, once each call among them has its own copy of its function.
struct Inlined {
  int64_t nodes = 0, constant_bytes = 0;
  int depth = 0;

  void Add(const Inlined& part, const Node& culprit) {
    nodes += part.nodes;
    constant_bytes += part.constant_bytes;
    depth = std::max(depth, part.depth);
    Require(constant_bytes <= kMaxConstantBytes, "node '", culprit.name,
            "' takes the graph's constants past 2 GiB: split the model");
    Require(nodes <= int64_t{kMaxNodes}, "node '", culprit.name, "' takes the graph's calls past ",
            kMaxNodes, " nodes: write repeated calls as a loop");
  }
};

class Inliner {
 public:
  explicit Inliner(const Functions& functions) : functions_(functions) {}

  Inlined OfNodes(const std::vector<Node>& nodes, int depth) {
    Inlined total;
    for (const Node& node : nodes) {
      total.Add({depth > 0, AtNode(node.name, [&] { return ExpandedBytes(node); })}, node);
      if (functions_.empty()) continue;
      for (std::string_view name : node.Callees()) total.Add(OfCall(node, name, depth + 1), node);
    }
    return total;
  }

 private:
  Inlined OfCall(const Node& caller, std::string_view name, int depth) {
    const auto function = functions_.find(name);
    if (function == functions_.end()) return {};
    if (!known_.count(name) && depth <= kMaxCallDepth) {
      known_[name].depth = kMaxCallDepth;  // What a call from inside it finds.
      ++(known_[name] = OfNodes(function->second.nodes, depth)).depth;
    }
    Require(depth - 1 + std::max(known_[name].depth, 1) <= kMaxCallDepth, "the calls of node '",
            caller.name, "' nest over ", kMaxCallDepth, " deep: if '", name,
            "' is recursive, write it as a loop");
    return known_[name];
  }

  const Functions& functions_;
  std::map<std::string_view, Inlined> known_;
};

}  // namespace

void CheckLimits(const std::vector<Node>& nodes, const Functions& functions) {
  Inliner(functions).OfNodes(nodes, 0);
}

}  // namespace graphpress

#include "tools/runtime/importer.h"

#include <set>

#include "tools/runtime/translation.h"

namespace graphpress {
namespace {

Values InlinedRegion(const Translation& t);

const Translators& AllOps() {
  static const Translators ops = [] {
    Translators all = {{"Int8Region", InlinedRegion}};
    for (const auto family :
         {ArithmeticOps, ConstantOps, FilterOps, MovingOps, ReductionOps, SlicingOps}) {
      all.merge(family());
    }
    for (const LayerType& type : LayerTypes()) {
      all[type.op] = [](const Translation& t) {
        return Values{t.Reuse(t.node.op, t.node, t.inputs)};
      };
    }
    return all;
  }();
  return ops;
}

// The tensors of a graph, or of a region, by name.
class Scope {
 public:
  Scope(Builder& builder, const Kernels& kernels, const std::vector<const Node*>& nodes,
        const Names& fetches)
      : builder_(builder), kernels_(kernels), nodes_(nodes) {
    for (const Node* node : nodes) {
      for (const std::string& input : node->inputs) ++readers_[FullName(input)];
    }
    for (const std::string& name : fetches) ++readers_[FullName(name)];
  }

  // A name that is fed keeps that value, even if its node runs for another output.
  void Bind(const std::string& name, Value* value) {
    if (values_.emplace(FullName(name), value).second)
      value->open_readers += readers_[FullName(name)];
  }

  Value* Find(const std::string& name) const {
    const auto found = values_.find(FullName(name));
    Require(found != values_.end() || !open_.count(Edge(name).node), "it is in a cycle with '",
            name, "': export the frozen graph again");
    Require(found != values_.end(), "there is no such output as '", name, "' in the engine");
    return found->second;
  }

  // In the graph's order, but each node after its inputs.
  void TranslateAll() {
    std::map<std::string, const Node*> unseen;
    for (const Node* node : nodes_) unseen[node->name] = node;
    std::vector<std::pair<const Node*, size_t>> path;  // With the next input to look at.
    const auto enter = [&](const std::string& name) {
      if (const auto entry = unseen.extract(name)) {
        path.emplace_back(entry.mapped(), 0);
        open_.insert(name);
      }
    };
    for (const Node* root : nodes_) {
      for (enter(root->name); !path.empty();) {
        auto& [node, next] = path.back();
        if (next < node->inputs.size()) {
          const Edge edge(node->inputs[next++]);
          if (edge.port >= 0) enter(edge.node);
          continue;
        }
        AtNode(node->name, [&, node = node] { Translate(*node); });
        open_.erase(node->name);
        path.pop_back();
      }
    }
  }

 private:
  void Translate(const Node& node) {
    Values inputs;
    for (const std::string& input : node.inputs) {
      if (Edge(input).port >= 0) inputs.push_back(Find(input));
    }
    const Values outputs = AllOps().at(node.op)({node, inputs, builder_, kernels_});
    for (Value* input : inputs) --input->open_readers;
    for (size_t port = 0; port < outputs.size(); ++port) {
      Bind(node.name + ":" + std::to_string(port), outputs[port]);
    }
  }

  Builder& builder_;
  const Kernels& kernels_;
  std::vector<const Node*> nodes_;
  std::map<std::string, int> readers_;
  std::map<std::string, Value*> values_;
  std::set<std::string> open_;  // The nodes that wait for their inputs to be translated.
};

// Its layers join the network, so that they share its arena.
Values InlinedRegion(const Translation& t) {
  const Region region(t.node);
  Require(region.inputs.size() == t.inputs.size(), "the region takes ", region.inputs.size(),
          " inputs, not ", t.inputs.size());
  std::vector<const Node*> nodes;
  for (const Node& node : region.nodes) nodes.push_back(&node);
  Scope scope(t.builder, t.kernels, nodes, {});
  for (size_t i = 0; i < region.inputs.size(); ++i) scope.Bind(region.inputs[i], t[i]);
  scope.TranslateAll();
  Values outputs;
  for (const std::string& name : region.outputs) outputs.push_back(scope.Find(name));
  return outputs;
}

// A network's outputs must be layers of their own.
class Copy : public Layer {
  Step Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = {inputs[0]->type, inputs[0]->shape};
    return {[input = inputs[0], &output](const Workers&) {
      std::copy_n(input->As<char>(), output.Bytes(), output.As<char>());
      output.outliers = input->outliers;
    }};
  }
};

// What is wrong with a node of a supported op, if anything.
const char* Obstacle(const Node& node) {
  if (node.StringOr("data_format", "NHWC") != "NHWC") return "not NHWC";
  if (node.op.rfind("FusedBatchNorm", 0) == 0 && node.BoolOr("is_training", true))
    return "training";
  if (node.IntOr("batch_dims", 0)) return "batch_dims";
  if (node.op == "Dequantize" && node.StringOr("mode", "") == "SCALED") return "SCALED";
  for (const char* attribute : {"dtype", "T", "DstT"}) {
    // A list of types, as IdentityN has, reads as 0.
    const int64_t type = node.Has(attribute) ? node.TypeNumber(attribute) : 0;
    if (type && !IsStorable(type)) return "its type";
  }
  return nullptr;
}

}  // namespace

Names UnsupportedOps(const std::vector<const Node*>& nodes) {
  std::set<std::string> ops;
  for (const Node* node : nodes) {
    if (!AllOps().count(node->op) && node->op != "Placeholder") {
      ops.insert(node->op);
    } else if (const char* obstacle = Obstacle(*node)) {
      ops.insert(node->op + " (" + obstacle + ")");
    }
  }
  return {ops.begin(), ops.end()};
}

Network Import(const std::vector<const Node*>& nodes, const Names& feed_names,
               const std::vector<Tensor>& feeds, const Names& fetches, const Kernels& kernels) {
  Builder builder;
  Scope scope(builder, kernels, nodes, fetches);
  for (size_t i = 0; i < feeds.size(); ++i) {
    scope.Bind(feed_names[i], builder.AddFeed(feeds[i].type, feeds[i].shape));
  }
  scope.TranslateAll();
  Values results;
  for (const std::string& name : fetches) {
    Value* value = scope.Find(name);
    if (!value->producer || std::count(results.begin(), results.end(), value)) {
      Node copy("");
      copy.name = Edge(name).node, copy.op = "Identity";
      value = builder.AddToRun(copy, std::make_unique<Copy>(), {value});
    }
    results.push_back(value);
  }
  return builder.Finish(results);
}

}  // namespace graphpress

#include "tools/engine/network.h"

#include <algorithm>
#include <map>
#include <set>

namespace graphpress {
namespace {

class Loader {
 public:
  explicit Loader(const Kernels& kernels) : kernels_(kernels) {}

  void AddFeed(const std::string& name) {
    NewTensor(name);
    ++network_.feed_count;
  }

  void AddConstant(const std::string& name, const Tensor& tensor) {
    Require(tensor.data || !tensor.Size(), "its values must be in tensor_content");
    Require(!ids_.count(name) && constants_.emplace(name, tensor).second, "the name is taken");
  }

  void AddLayer(const Node& node) {
    const LayerType& type = FindLayerType(node.op);
    type.CheckInputCount(node.inputs.size());
    Inputs constants;
    std::vector<int> inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const std::string& name = node.inputs[i];
      if (type.IsConstant(i)) {
        Require(constants_.count(name), "input '", name, "' must be a Const listed before it");
        constants.push_back(&constants_.at(name));
      } else {
        inputs.push_back(TensorId(name));
      }
    }
    network_.operations.push_back(
        {node.name, node.op, type.Make({node, constants, kernels_}), inputs, NewTensor(node.name)});
  }

  void AddFetch(const std::string& name) {
    const int id = TensorId(name);
    Require(id >= network_.feed_count && !constants_.count(name) && fetched_.insert(id).second,
            "output '", name, "' must be a layer, and listed once");
    network_.fetches.push_back(id);
  }

  Network Finish() { return std::move(network_); }

 private:
  int NewTensor(const std::string& name) {
    Require(ids_.emplace(name, network_.tensor_count).second, "the name '", name, "' is taken");
    return network_.tensor_count++;
  }

  // Constants are copied only if they are read at run time, which packed filters are not.
  int TensorId(const std::string& name) {
    if (ids_.count(name)) return ids_.at(name);
    Require(constants_.count(name), "'", name, "' is not a node listed before its use");
    Tensor tensor = constants_.at(name);
    Buffer storage(tensor.Bytes());
    std::copy_n(tensor.As<uint8_t>(), tensor.Bytes(), storage.data());
    tensor.data = storage.data();
    network_.constants.push_back({NewTensor(name), tensor, std::move(storage)});
    return network_.constants.back().id;
  }

  const MemoryLimit limit_;
  const Kernels& kernels_;
  Network network_;
  std::map<std::string, int> ids_;
  std::map<std::string, Tensor> constants_;
  std::set<int> fetched_;
};

}  // namespace

Region::Region(const Node& node) {
  constexpr int kFormatVersion = 1;
  const int64_t version = node.Int("format_version");
  Require(version == kFormatVersion, "the region has format version ", version,
          ", but this release reads version ", kFormatVersion, ": upgrade graphpress");
  inputs = node.Strings("input_names");
  outputs = node.Strings("output_names");
  for (Node& inner : ParseNodes(node.String("graph"))) {
    if (inner.op == "Placeholder") continue;
    AtNode(inner.name, [&] {
      Require(inner.op != node.op, "a region cannot hold another");
      if (inner.op != "Const") FindLayerType(inner.op);
    });
    nodes.push_back(std::move(inner));
  }
}

Network Network::FromRegion(const Region& region, const Kernels& kernels) {
  Loader loader(kernels);
  for (const std::string& name : region.inputs) loader.AddFeed(name);
  for (const Node& node : region.nodes) {
    AtNode(node.name, [&] {
      node.op == "Const" ? loader.AddConstant(node.name, node.TensorOf("value"))
                         : loader.AddLayer(node);
    });
  }
  for (const std::string& name : region.outputs) loader.AddFetch(name);
  return loader.Finish();
}

Network Network::FromLayer(const Node& node, const std::vector<Tensor>& inputs,
                           const Kernels& kernels) {
  Loader loader(kernels);
  Node layer = node;
  layer.inputs.clear();
  for (size_t i = 0; i < inputs.size(); ++i) {
    // Errors name the first input. The others need names that differ, even if they are one tensor.
    const bool is_named = i == 0 && !node.inputs.empty() && node.inputs[0] != node.name;
    const std::string& name =
        layer.inputs.emplace_back(is_named ? node.inputs[0] : node.name + ":" + std::to_string(i));
    FindLayerType(node.op).IsConstant(i) ? loader.AddConstant(name, inputs[i])
                                         : loader.AddFeed(name);
  }
  AtNode(node.name, [&] { loader.AddLayer(layer); });
  loader.AddFetch(node.name);
  return loader.Finish();
}

}  // namespace graphpress

// A graph of layers with their weights packed: all that does not depend on input shapes.

#ifndef GRAPHPRESS_TOOLS_ENGINE_NETWORK_H_
#define GRAPHPRESS_TOOLS_ENGINE_NETWORK_H_

#include <memory>
#include <string>
#include <vector>

#include "tools/engine/layer.h"
#include "tools/kernels/buffer.h"

namespace graphpress {

// What an Int8Region holds. The node's bytes must outlive it.
struct Region {
  explicit Region(const Node& node);  // Throws unless this release reads its format and ops.

  std::vector<std::string> inputs, outputs;
  std::vector<Node> nodes;  // Consts and layers, each after its inputs.
};

// Tensors are known by number: first the fed ones, then constants and layers' results as they come.
// A network keeps no reference to what it was made from.
struct Network {
  struct Operation {
    std::string name;
    std::string op;
    std::unique_ptr<Layer> layer;
    std::vector<int> inputs;
    int output;
  };

  struct Constant {
    int id;
    Tensor tensor;
    Buffer storage;
  };

  static Network FromRegion(const Region& region, const Kernels& kernels);

  // From one layer. Those of `inputs` that its LayerType calls constant are read now, and the
  // others are the network's feeds.
  static Network FromLayer(const Node& node, const std::vector<Tensor>& inputs,
                           const Kernels& kernels);

  int feed_count = 0;
  int tensor_count = 0;
  std::vector<Constant> constants;
  std::vector<Operation> operations;
  std::vector<int> fetches;
};

// Runs `action`, and adds the node's name to any error.
template <typename Action>
auto AtNode(const std::string& name, const Action& action) {
  try {
    return action();
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(OneLine("node '", name, "': ", error.what()));
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(OneLine("node '", name, "': ", OutOfMemory::kMessage));
  } catch (const std::runtime_error& error) {
    Fail("node '", name, "': ", error.what());
  }
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_NETWORK_H_

#include "tools/engine/schedule/gates.h"

#include <algorithm>
#include <utility>

#include "tools/engine/schedule/layer_with_operand.h"

namespace graphpress {
namespace {

bool IsGateOf(const Shape& gate, Shape values) {
  if (gate == values) return true;
  if (values.size() != 4) return false;  // Layers on tokens gain more from skipping their padding.
  std::fill(values.begin() + 1, values.end() - 1, 1);
  return gate == values;
}

}  // namespace

bool FuseGates(Network& network, const std::vector<Tensor>& tensors,
               const std::vector<Execution>& executions) {
  const std::vector<int> readers = network.CountReaders();
  std::vector<Network::Operation*> products(tensors.size());  // By tensor, if one layer reads it.
  for (size_t i = 0; i < network.operations.size(); ++i) {
    Network::Operation& operation = network.operations[i];
    if (operation.layer->OnlyCalculates() == Arithmetic::kMultiply &&
        readers[operation.output] == 1) {
      products[operation.output] = &operation;
    }
    if (!executions[i].take_gate || !products[operation.inputs[0]]) continue;
    Network::Operation& product = *products[operation.inputs[0]];
    int values = product.inputs[0], gate = product.inputs[1];
    if (!IsGateOf(tensors[gate].shape, tensors[values].shape)) std::swap(values, gate);
    if (!IsGateOf(tensors[gate].shape, tensors[values].shape)) continue;
    operation.layer =
        std::make_shared<LayerWithOperand>(std::move(operation.layer), &Execution::take_gate);
    operation.inputs[0] = values;
    operation.inputs.push_back(gate);
    product.layer = nullptr;
  }
  return network.DropEmptyOperations();
}

}  // namespace graphpress

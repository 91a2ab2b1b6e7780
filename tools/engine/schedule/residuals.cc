#include "tools/engine/schedule/residuals.h"

#include <utility>

#include "tools/engine/schedule/layer_with_operand.h"

namespace graphpress {

bool FuseResiduals(Network& network, const std::vector<Tensor>& tensors,
                   const std::vector<Execution>& executions) {
  std::vector<Network::Operation>& operations = network.operations;
  const std::vector<int> readers = network.CountReaders();
  std::vector<int> products(tensors.size(), -1);  // By tensor: its operation, if that can add.
  for (size_t i = 0; i < operations.size(); ++i) {
    Network::Operation& operation = operations[i];
    if (executions[i].take_addends && readers[operation.output] == 1)
      products[operation.output] = i;
    if (operation.layer->OnlyCalculates() != Arithmetic::kAdd) continue;
    int result = operation.inputs[0], residual = operation.inputs[1];
    if (products[result] < products[residual]) std::swap(result, residual);
    if (products[result] < 0 || tensors[result].shape != tensors[residual].shape) continue;
    // The product moves here, where the residual is known. It leaves no layer behind.
    Network::Operation& product = operations[products[result]];
    product.inputs.push_back(residual);
    operation = {
        product.node,
        std::make_shared<LayerWithOperand>(std::move(product.layer), &Execution::take_addends),
        product.inputs, operation.output};
  }
  return network.DropEmptyOperations();
}

}  // namespace graphpress

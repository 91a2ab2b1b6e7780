#include "tools/engine/schedule/means.h"

namespace graphpress {

bool FuseMeans(Network& network, const std::vector<Tensor>& tensors,
               const std::vector<Execution>& executions) {
  std::vector<Network::Operation*> producers(tensors.size());  // By tensor, if it can give sums.
  for (size_t i = 0; i < network.operations.size(); ++i) {
    Network::Operation& operation = network.operations[i];
    if (executions[i].give_row_sums) producers[operation.output] = &operation;
    if (operation.inputs.size() != 1 || !producers[operation.inputs[0]]) continue;
    Network::Operation& producer = *producers[operation.inputs[0]];
    std::unique_ptr<Layer> mean = operation.layer->OverRowSums(tensors[producer.output].shape);
    if (!mean) continue;
    if (producer.row_sums < 0) producer.row_sums = network.tensor_count++;
    operation.layer = std::move(mean);
    operation.inputs = {producer.row_sums};
  }
  return network.tensor_count > int(tensors.size());
}

}  // namespace graphpress

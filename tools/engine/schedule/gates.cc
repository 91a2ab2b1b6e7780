#include "tools/engine/schedule/gates.h"

#include <algorithm>
#include <utility>

namespace graphpress {
namespace {

// Its last input is the gate, and the others are the layer's own.
class LayerWithGate : public Layer {
 public:
  explicit LayerWithGate(std::shared_ptr<const Layer> layer) : layer_(std::move(layer)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    Execution execution = layer_->Prepare(Own(inputs), output, threads);
    std::exchange(execution.take_gate, nullptr)(*inputs.back());
    return execution;
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return layer_->KeepsSamplesApart(Own(inputs));
  }
  int64_t WeightBytes() const override { return layer_->WeightBytes(); }

 private:
  static Inputs Own(const Inputs& inputs) { return {inputs.begin(), inputs.end() - 1}; }

  std::shared_ptr<const Layer> layer_;
};

bool IsGateOf(const Shape& gate, Shape values) {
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
    operation.layer = std::make_shared<LayerWithGate>(std::move(operation.layer));
    operation.inputs[0] = values;
    operation.inputs.push_back(gate);
    product.layer = nullptr;
  }
  return network.DropEmptyOperations();
}

}  // namespace graphpress

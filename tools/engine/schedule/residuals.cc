#include "tools/engine/schedule/residuals.h"

#include <utility>

namespace graphpress {
namespace {

// Its last input is the residual, and the others are the layer's own.
class LayerWithResidual : public Layer {
 public:
  explicit LayerWithResidual(std::shared_ptr<const Layer> layer) : layer_(std::move(layer)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    Execution execution = layer_->Prepare(Own(inputs), output, threads);
    std::exchange(execution.take_addends, nullptr)(*inputs.back());
    return execution;
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return layer_->KeepsSamplesApart(Own(inputs));
  }
  int64_t WeightBytes() const override { return layer_->WeightBytes(); }
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    std::vector<int> axes = layer_->AxesBehind(Own(inputs), rank, axis);
    if (!axes.empty()) axes.push_back(axis);
    return axes;
  }

 private:
  static Inputs Own(const Inputs& inputs) { return {inputs.begin(), inputs.end() - 1}; }

  std::shared_ptr<const Layer> layer_;
};

}  // namespace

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
    operation = {product.node, std::make_shared<LayerWithResidual>(std::move(product.layer)),
                 product.inputs, operation.output};
  }
  return network.DropEmptyOperations();
}

}  // namespace graphpress

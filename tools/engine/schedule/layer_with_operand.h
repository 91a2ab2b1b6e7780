#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_LAYER_WITH_OPERAND_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_LAYER_WITH_OPERAND_H_

#include <memory>
#include <utility>

#include "tools/engine/layers/layer.h"

namespace graphpress {

// A layer that has taken in a neighbouring operation. Its last input is that operation's other
// operand, and the rest are the layer's own.
class LayerWithOperand : public Layer {
 public:
  using Taker = std::function<void(const Tensor&)> Execution::*;

  LayerWithOperand(std::shared_ptr<const Layer> layer, Taker taker)
      : layer_(std::move(layer)), taker_(taker) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    Execution execution = layer_->Prepare(Own(inputs), output, threads);
    std::exchange(execution.*taker_, nullptr)(*inputs.back());
    return execution;
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return layer_->KeepsSamplesApart(Own(inputs));
  }
  int64_t WeightBytes() const override { return layer_->WeightBytes(); }
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    std::vector<int> axes = layer_->AxesBehind(Own(inputs), rank, axis);
    if (!axes.empty()) axes.push_back(inputs.back()->shape[axis] == 1 ? -1 : axis);
    return axes;
  }

 private:
  static Inputs Own(const Inputs& inputs) { return {inputs.begin(), inputs.end() - 1}; }

  std::shared_ptr<const Layer> layer_;
  Taker taker_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_LAYER_WITH_OPERAND_H_

#include <set>

#include "tools/benchmark/workload.h"
#include "tools/kernels/dispatch.h"

namespace graphpress {
namespace {

class EngineRuntime : public Runtime {
 public:
  EngineRuntime(const GraphDef& graph, const Flags& flags) : graph_(graph), flags_(flags) {
    // Carried state sets itself up, so any that this accepts have no effect.
    CheckOps({}, Split(flags.init_ops, ','));
  }

  std::string KernelPath() const override { return SelectedKernels().name; }

  Declaration Describe(const std::string& input) const override {
    return Declared(graph_.Find(input, "--input_layer"));
  }

  bool HasOutputs(const std::string&) const override { return true; }

  void CheckOps(const Names& inputs, const Names& roots) const override {
    CheckSupport(graph_, inputs, Tensors(roots));
  }

  void Load(const Workload& workload) override {
    workload_ = &workload;
    Names inputs, fetches = workload.output_names;
    for (const Input& input : workload.inputs) inputs.push_back(input.name);
    for (const std::string& name : Tensors(workload.target_names)) fetches.push_back(name);
    model_.emplace(graph_, inputs, fetches, flags_.num_threads);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Input& input = workload.inputs[i];
      Tensor tensor = {StorageType(input.type.number), input.shape};
      std::vector<char> bytes(tensor.Bytes());
      input.WriteNumbers(tensor.data = bytes.data());
      Explained([&] { model_->SetInput(i, tensor); });
    }
  }

  void Run() override {
    Explained([&] { model_->Run(); });
  }

  std::vector<NodeRun> Trace(double& microseconds) override {
    std::vector<LayerRun> layers;
    microseconds = Microseconds([&] {
      Explained([&] { model_->Run([&](const LayerRun& run) { layers.push_back(run); }); });
    });
    std::vector<NodeRun> runs;
    double start_us = 0;
    for (const LayerRun& layer : layers) {
      runs.push_back({layer.name, layer.op, start_us, layer.nanoseconds / 1e3, layer.output_bytes,
                      layer.multiply_adds});
      start_us += runs.back().duration_us;
    }
    return runs;
  }

  int64_t OtherMultiplyAdds() override { return 0; }

 private:
  // The tensors that running these nodes computes. A NoOp stands for the nodes that it waits for.
  Names Tensors(Names nodes) const {
    Names tensors;
    for (std::set<const Node*> seen; !nodes.empty();) {
      const std::string name = nodes.back().substr(nodes.back()[0] == '^');
      const Node& node = graph_.Find(name, "a node's input");
      nodes.pop_back();
      if (node.op != "NoOp") {
        tensors.push_back(name);
      } else if (seen.insert(&node).second) {
        nodes.insert(nodes.end(), node.inputs.begin(), node.inputs.end());
      }
    }
    return tensors;
  }

  template <typename Action>
  void Explained(const Action& action) const {
    try {
      action();
    } catch (const std::runtime_error& error) {
      Fail(workload_->FailureContext(), error.what());
    }
  }

  const GraphDef& graph_;
  const Flags& flags_;
  const Workload* workload_ = nullptr;
  std::optional<Model> model_;
};

}  // namespace

std::unique_ptr<Runtime> MakeEngineRuntime(const GraphDef& graph, const Flags& flags) {
  return std::make_unique<EngineRuntime>(graph, flags);
}

}  // namespace graphpress

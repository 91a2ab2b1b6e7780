#include <algorithm>
#include <cstring>

#include "tools/benchmark/tensorflow/flops.h"
#include "tools/benchmark/tensorflow/op_libraries.h"
#include "tools/engine/schedule/network.h"

namespace graphpress {
namespace {

TensorHandle MakeValue(const Input& input) {
  const auto type = static_cast<TF_DataType>(input.type.number);
  const size_t bytes =
      ElementCount(input.shape) * (type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type));
  TensorHandle tensor(TF_AllocateTensor(type, input.shape.data(), input.shape.size(), bytes));
  Require(tensor && (!bytes || TF_TensorData(tensor.get())), "an input of shape ",
          ToString(input.shape), " does not fit in memory: give a smaller --input_layer_shape");
  void* data = TF_TensorData(tensor.get());
  if (bytes) std::memset(data, 0, bytes);  // Also an empty TF_TString.
  if (type != TF_STRING) input.WriteNumbers(data);
  for (size_t i = 0; type == TF_STRING && i < input.values.size(); ++i) {
    const std::string& text = input.values[i];
    TF_TString_Copy(static_cast<TF_TString*>(data) + i, text.data(), text.size());
  }
  return tensor;
}

class TensorFlowRuntime : public Runtime {
 public:
  TensorFlowRuntime(const OpLibraries& libraries, const GraphDef& graph, const Flags& flags)
      : libraries_(libraries), session_(graph, flags.num_threads, flags.xla) {
    for (const std::string& name : Split(flags.init_ops, ',')) {
      session_.Run({"--init_ops does not run: ", {}, {}, {}, {session_.Operation(name)}});
    }
  }

  std::string KernelPath() const override { return libraries_.KernelPath(); }

  Declaration Describe(const std::string& input) const override {
    const TF_Output tensor = session_.Output(input, "--input_layer");
    return {TF_OperationOutputType(tensor), session_.StaticShape(tensor)};
  }

  bool HasOutputs(const std::string& node) const override {
    return TF_OperationNumOutputs(session_.Operation(node));
  }

  void Load(const Workload& workload) override {
    nodes_ = workload.nodes_run;
    for (const Node* node : nodes_) CheckResultSizes(node->name);
    request_.failure_context = workload.FailureContext();
    for (const std::string& name : workload.target_names) {
      request_.targets.push_back(session_.Operation(name));
    }
    for (const std::string& name : workload.output_names) {
      request_.outputs.push_back(session_.Output(name, "--output_layer"));
    }
    for (const Input& input : workload.inputs) {
      request_.inputs.push_back(session_.Output(input.name, "--input_layer"));
      request_.values.push_back(values_.emplace_back(MakeValue(input)).get());
    }
  }

  void Run() override { session_.Run(request_); }

  std::vector<NodeRun> Trace(double& microseconds) override {
    std::vector<NodeRun> trace;
    const auto layers = libraries_.Observe(
        [&] { microseconds = Microseconds([&] { session_.Run(request_, &trace); }); });
    return ExpandRegions(trace, layers);
  }

  int64_t OtherMultiplyAdds() override {
    return CountBuiltinMultiplyAdds(nodes_, request_, session_);
  }

 private:
  // As far as they can be inferred. TensorFlow would try to allocate any size.
  void CheckResultSizes(const std::string& name) const {
    TF_Operation* operation = session_.Operation(name);
    for (int port = 0; port < TF_OperationNumOutputs(operation); ++port) {
      Shape shape = session_.StaticShape({operation, port}).value_or(Shape());
      std::replace(shape.begin(), shape.end(), -1, 1);
      AtNode(name, [&] { ElementCount(shape); });
    }
  }

  OpLibraries libraries_;
  Session session_;
  std::vector<const Node*> nodes_;
  std::vector<TensorHandle> values_;
  Request request_;
};

}  // namespace

const char kDefaultRuntime[] = "tensorflow";
const char kGraphForms[] = "GraphDef";

MakeRuntime LoadTensorFlow() {
  return [libraries = OpLibraries()](const GraphDef& graph, const Flags& flags) {
    return std::make_unique<TensorFlowRuntime>(libraries, graph, flags);
  };
}

}  // namespace graphpress

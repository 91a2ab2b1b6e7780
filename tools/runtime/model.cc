#include "tools/runtime/model.h"

#include <algorithm>

#include "tools/kernels/dispatch.h"
#include "tools/runtime/importer.h"

namespace graphpress {
namespace {

bool Fits(const Shape& shape, const Shape& declared) {
  return std::equal(shape.begin(), shape.end(), declared.begin(), declared.end(),
                    [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; });
}

}  // namespace

Declaration Declared(const Node& node) {
  Declaration declaration = {static_cast<int>(DataType::kFloat), std::nullopt};
  if (node.op.rfind("Placeholder", 0) == 0 && node.Has("shape")) {
    declaration.shape = node.ShapeOf("shape");
  }
  for (const char* attribute : {"T", "out_type", "DstT", "dtype"}) {
    if (node.Has(attribute) && node.TypeNumber(attribute)) {
      declaration.type_number = node.TypeNumber(attribute);
    }
  }
  return declaration;
}

Model::Model(const Graph& graph, Names input_names, Names output_names, int threads)
    : input_names_(std::move(input_names)),
      output_names_(std::move(output_names)),
      threads_(std::min(threads > 0 ? threads : UsableCpuCount(), kMaxThreads)) {
  for (const std::string& name : output_names_) graph.Find(name, "the list of outputs");
  const bool finds_inputs = input_names_.empty();
  const std::vector<const Node*> needed = graph.Needed(output_names_, input_names_, false);
  std::vector<const Node*> checked = needed;
  for (const std::string& name : input_names_) {
    const Node& node = graph.Find(name, "the list of inputs");
    if (node.op == "Placeholder") checked.push_back(&node);
  }
  if (const Names lacking = UnsupportedOps(checked); !lacking.empty()) {
    throw Unsupported(
        OneLine("the engine lacks these ops: ", Join(lacking, ", "),
                "; remove training ops with optimize_for_inference, or name inputs and "
                "outputs that leave them out"));
  }
  for (const Node* node : needed) {
    if (node->op != "Placeholder") {
      nodes_.push_back(node);
      continue;
    }
    Require(finds_inputs, "the outputs need '", node->name, "': add it to the inputs");
    input_names_.push_back(node->name);
  }
  for (const std::string& name : input_names_)
    declarations_.push_back(Declared(graph.Find(name, "")));
  inputs_.resize(input_names_.size());
  input_buffers_.resize(inputs_.size());
}

void Model::SetInput(size_t index, const Tensor& tensor) {
  Require(index < inputs_.size(), "there is no such input: the model has ", inputs_.size());
  const auto& [type_number, declared] = declarations_[index];
  const DataType type = StorageType(type_number);
  Require(tensor.type == type, "input '", input_names_[index], "' takes ", TypeName(type), ", not ",
          TypeName(tensor.type));
  // Old graphs declare an unknown shape as a scalar.
  if (declared && !declared->empty() && !Fits(tensor.shape, *declared)) {
    Fail("input '", input_names_[index], "' has shape ", ToString(*declared), ", not ",
         ToString(tensor.shape));
  }
  Tensor& input = inputs_[index];
  const bool is_new = !input.data || input.shape != tensor.shape;
  if (is_new) {
    input_buffers_[index] = Buffer(tensor.Bytes());
    input = {type, tensor.shape, input_buffers_[index].data()};
  }
  std::copy_n(tensor.As<char>(), tensor.Bytes(), input.As<char>());
  if (is_new) plan_.reset();  // Only now, since the tensor may be one of its outputs.
  has_outputs_ &= !is_new;
}

void Model::Prepare() {
  if (plan_) return;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Require(inputs_[i].data, "input '", input_names_[i], "' is not set: set it before a run");
  }
  auto plan = std::make_unique<Plan>();
  plan->network = Import(nodes_, input_names_, inputs_, output_names_, SelectedKernels());
  plan->schedule.emplace(plan->network, Call{inputs_, nullptr, threads_});
  plan->outputs.resize(output_names_.size());
  plan->buffers.resize(output_names_.size());
  plan_ = std::move(plan);
}

void Model::Run(const std::function<void(const LayerRun&)>& observe) {
  has_outputs_ = false;
  Prepare();
  const auto allocate = [this](int index, const Tensor& tensor) {
    Tensor& output = plan_->outputs[index];
    if (!output.data) {
      plan_->buffers[index] = Buffer(tensor.Bytes());
      output = {tensor.type, tensor.shape, plan_->buffers[index].data()};
    }
    return output.data;
  };
  plan_->schedule->Run({inputs_, allocate, threads_, observe});
  has_outputs_ = true;
}

const Tensor& Model::output(size_t index) const {
  Require(index < output_names_.size(), "there is no such output: the model has ",
          output_names_.size());
  Require(has_outputs_, "there are no outputs yet: run the model first");
  return plan_->outputs[index];
}

}  // namespace graphpress

#include "tools/runtime/model.h"

#include <algorithm>

#include "tools/kernels/dispatch.h"

namespace graphpress {
namespace {

Graph ImportModel(const GraphDef& graph, Names& inputs, const Names& outputs) {
  for (const std::string& name : outputs) graph.Find(name, "the list of outputs");
  const bool finds_inputs = inputs.empty();
  for (const Node* node : graph.Needed(outputs, inputs, /*with_control_edges=*/false)) {
    if (finds_inputs && node->op == "Placeholder") inputs.push_back(node->name);
  }
  bool has_types = true;
  for (const std::string& name : inputs) {
    const Node& node = graph.Find(name, "the list of inputs");
    has_types &= node.op != "Placeholder" || IsStorable(Declared(node).type_number);
  }
  const size_t given = inputs.size();
  // Left unfed, such an input is listed with whatever else the engine lacks.
  const Source source(graph.nodes(), graph.functions());
  if (Names none; !has_types) ImportSupported(source, none, outputs);
  Graph imported = ImportSupported(source, inputs, outputs);
  if (!finds_inputs && inputs.size() > given)
    Fail("the outputs need '", inputs[given], "': add it to the inputs");
  return imported;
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

void CheckSupport(const GraphDef& graph, Names input_names, const Names& output_names) {
  ImportModel(graph, input_names, output_names);
}

Model::Weights::Weights(const GraphDef& graph) : graph(graph), store(SelectedKernels()) {}

Model::Loaded::Loaded(std::shared_ptr<Weights> shared, Names inputs, Names outputs)
    : weights(std::move(shared)), input_names(std::move(inputs)), output_names(std::move(outputs)) {
  Graph imported = ImportModel(weights->graph, input_names, output_names);
  for (const std::string& name : input_names)
    declarations.push_back(Declared(weights->graph.Find(name, "")));
  const std::lock_guard<std::mutex> lock(weights->mutex);
  program = std::make_unique<Program>(std::move(imported), weights->store);
}

Model::Model(const GraphDef& graph, Names input_names, Names output_names, int threads)
    : Model(std::make_shared<Loaded>(std::make_shared<Weights>(graph), std::move(input_names),
                                     std::move(output_names)),
            std::min(threads > 0 ? threads : UsableCpuCount(), kMaxThreads)) {}

Model::Model(const Model& other, Names input_names, Names output_names)
    : Model(std::make_shared<Loaded>(other.loaded_->weights, std::move(input_names),
                                     std::move(output_names)),
            other.threads_) {}

Model::Model(std::shared_ptr<const Loaded> loaded, int threads)
    : loaded_(std::move(loaded)),
      threads_(threads),
      interpreter_(loaded_->program->NewInterpreter()),
      inputs_(input_names().size()),
      outputs_(output_names().size()),
      feeds_(inputs_.size()) {}

void* Model::Held::Become(const Tensor& like) {
  // It also shrinks, so that one large call does not hold its memory for ever.
  if (!buffer.data() || like.Bytes() > capacity || like.Bytes() < capacity / 16) {
    buffer = Buffer(like.Bytes());
    capacity = like.Bytes();
  }
  tensor.type = like.type, tensor.shape = like.shape;
  return tensor.data = buffer.data();
}

bool Model::Held::Holds(const void* data) const {
  return reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(buffer.data()) < capacity;
}

const Declaration& Model::declaration(size_t input) const {
  Require(input < inputs_.size(), "there is no such input: the model has ", inputs_.size());
  return loaded_->declarations[input];
}

void Model::CheckInput(size_t index, const Tensor& tensor) const {
  const auto& [type_number, declared] = declaration(index);
  const std::string& name = input_names()[index];
  const DataType type = StorageType(type_number);
  Require(tensor.type == type, "input '", name, "' takes ", TypeName(type), ", not ",
          TypeName(tensor.type));
  // Old graphs declare an unknown shape as a scalar.
  if (declared && !declared->empty() && !Fits(tensor.shape, *declared)) {
    Fail("input '", name, "' has shape ", *declared, ", not ", tensor.shape);
  }
}

void Model::SetInput(size_t index, const Tensor& tensor) {
  CheckInput(index, tensor);
  std::copy_n(tensor.As<char>(), tensor.Bytes(), static_cast<char*>(inputs_[index].Become(tensor)));
}

void Model::Run(const Observe& observe) {
  has_outputs_ = false;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Require(inputs_[i].tensor.data, "input '", input_names()[i],
            "' is not set: set it before a run");
    feeds_[i] = inputs_[i].tensor;
  }
  Call(feeds_, observe);
}

void Model::RunOn(std::vector<Tensor>& inputs) {
  has_outputs_ = false;
  std::vector<SharedConstant> copies;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Tensor& input = inputs[i];
    CheckInput(i, input);
    // The call would write over an earlier output that is fed back.
    const auto holds_it = [&](const Held& output) { return output.Holds(input.data); };
    if (std::any_of(outputs_.begin(), outputs_.end(), holds_it) ||
        reinterpret_cast<uintptr_t>(input.data) % ElementBytes(input.type)) {
      input.data = copies.emplace_back(Constant::CopyOf(input))->tensor().data;
    }
  }
  Call(inputs, nullptr);
}

void Model::Call(const std::vector<Tensor>& inputs, const Observe& observe) {
  const auto allocate = [this](int index, const Tensor& tensor) {
    return outputs_[index].Become(tensor);
  };
  interpreter_->Run({inputs, allocate, threads_, observe, max_iterations_});
  has_outputs_ = true;
}

const Tensor& Model::output(size_t index) const {
  Require(index < outputs_.size(), "there is no such output: the model has ", outputs_.size());
  Require(has_outputs_, "there are no outputs yet: run the model first");
  return outputs_[index].tensor;
}

}  // namespace graphpress

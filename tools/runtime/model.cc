#include "tools/runtime/model.h"

#include <algorithm>
#include <utility>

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

bool Holds(const void* memory, size_t bytes, const void* data) {
  return reinterpret_cast<uintptr_t>(data) - reinterpret_cast<uintptr_t>(memory) < bytes;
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

Model::Weights::Weights(const GraphDef& graph)
    : graph(graph),
      store(SelectedKernels(),
            graph.storage() == GraphDef::Storage::kMapped ? graph.serialized() : "") {}

Model::Loaded::Loaded(std::shared_ptr<Weights> shared, Names inputs, Names outputs)
    : weights(std::move(shared)), input_names(std::move(inputs)), output_names(std::move(outputs)) {
  Graph imported = ImportModel(weights->graph, input_names, output_names);
  for (const std::string& name : input_names)
    declarations.push_back(Declared(weights->graph.Find(name, "")));
  const std::lock_guard<std::mutex> lock(weights->mutex);
  program = std::make_unique<Program>(std::move(imported), weights->store);
  if (weights->graph.storage() != GraphDef::Storage::kOwned) program->Detach(weights->store);
}

Model::Model(const GraphDef& graph, Names input_names, Names output_names, int threads)
    : Model(std::make_shared<Loaded>(std::make_shared<Weights>(graph), std::move(input_names),
                                     std::move(output_names)),
            std::min(threads > 0 ? threads : UsableCpuCount(), kMaxThreads)) {}

Model::Model(const Model& other, Names input_names, Names output_names)
    : Model(std::make_shared<Loaded>(other.loaded_->weights, std::move(input_names),
                                     std::move(output_names)),
            other.threads_) {}

Model::Model(const Model& other) : Model(other.loaded_, other.threads_) {
  for (const Feedback& each : feedbacks_ = other.feedbacks_) interpreter_->FeedBack(each);
}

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

void Model::FeedBack(size_t output, size_t input, std::string_view name) {
  declaration(input);
  Require(output < outputs_.size(), "there is no such output: the model has ", outputs_.size());
  const Feedback feedback = {output, input, "fed_back/" + std::string(name)};
  for (const Feedback& other : feedbacks_) {
    Require(other.parameter != input && other.variable != feedback.variable, "input '",
            input_names()[input], "' or the name '", name, "' is in use as state already");
  }
  interpreter_->FeedBack(feedback);
  feedbacks_.push_back(feedback);
  has_outputs_ = false;
}

const Feedback* Model::FeedbackTo(size_t input) const {
  const auto found = std::find_if(feedbacks_.begin(), feedbacks_.end(),
                                  [&](const Feedback& each) { return each.parameter == input; });
  return found == feedbacks_.end() ? nullptr : &*found;
}

// The first open size is the batch, as another input has it. A cache that grows starts empty.
Tensor Model::FirstState(size_t input, const std::vector<Tensor>& inputs) const {
  const auto& [type_number, declared] = declaration(input);
  Require(declared.has_value(), "input '", input_names()[input],
          "' has no declared shape: set its first value");
  int64_t open_size = 1;
  for (size_t i = inputs.size(); i-- > 0;) {
    const std::optional<Shape>& other = declaration(i).shape;
    if (IsFedBack(i) || inputs[i].shape.empty()) continue;
    if (!other || other->empty() || other->front() < 0) open_size = inputs[i].shape[0];
  }
  Tensor zeros = {StorageType(type_number), *declared};
  for (int64_t& size : zeros.shape) {
    if (size < 0) size = std::exchange(open_size, 0);
  }
  return zeros;
}

void Model::SetInput(size_t index, const Tensor& tensor) {
  CheckInput(index, tensor);
  if (const Feedback* feedback = FeedbackTo(index))
    return interpreter_->SetVariable(feedback->variable, tensor);
  std::copy_n(tensor.As<char>(), tensor.Bytes(), static_cast<char*>(inputs_[index].Become(tensor)));
}

void Model::Run(const Observe& observe) {
  has_outputs_ = false;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (IsFedBack(i)) continue;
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
    if (IsFedBack(i)) continue;
    Tensor& input = inputs[i];
    CheckInput(i, input);
    // The call would write over an earlier output that comes back as an input.
    const auto holds_it = [&](const Held& output) {
      return Holds(output.buffer.data(), output.capacity, input.data);
    };
    const auto is_state = [&](const Feedback& each) {
      const Tensor* state = interpreter_->Variable(each.variable);
      return state && Holds(state->data, state->Bytes(), input.data);
    };
    if (std::any_of(outputs_.begin(), outputs_.end(), holds_it) ||
        std::any_of(feedbacks_.begin(), feedbacks_.end(), is_state) ||
        reinterpret_cast<uintptr_t>(input.data) % ElementBytes(input.type)) {
      input.data = copies.emplace_back(Constant::CopyOf(input))->tensor().data;
    }
  }
  Call(inputs, nullptr);
}

void Model::Call(const std::vector<Tensor>& inputs, const Observe& observe) {
  for (const Feedback& each : feedbacks_) {
    const Tensor* state = interpreter_->Variable(each.variable);
    state ? CheckInput(each.parameter, *state)
          : interpreter_->SetVariable(each.variable, FirstState(each.parameter, inputs));
  }
  const auto allocate = [this](int index, const Tensor& tensor) {
    return outputs_[index].Become(tensor);
  };
  interpreter_->Run({inputs, allocate, threads_, observe, max_iterations_});
  has_outputs_ = true;
}

const Tensor& Model::output(size_t index) const {
  Require(index < outputs_.size(), "there is no such output: the model has ", outputs_.size());
  for (const Feedback& each : feedbacks_) {
    if (each.result != index) continue;
    const Tensor* state = interpreter_->Variable(each.variable);
    Require(state, "the state has no value yet: run the model first");
    return *state;
  }
  Require(has_outputs_, "there are no outputs yet: run the model first");
  return outputs_[index].tensor;
}

}  // namespace graphpress

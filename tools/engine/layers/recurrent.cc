// All the steps of an LSTM, a GRU or a simple recurrent layer.
//
// The products of the input come from an earlier layer. Each step rounds the state, with a scale
// for each sample, only to multiply it. The state itself and the gates are floats.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

// One sample's arrays in one step. The products have a part of `units` floats for each gate.
struct Step {
  const float* input;
  float* product;  // Of the state. It is overwritten.
  float* state;
  float* memory;  // An LSTM's second state.
};

class Gates {
 public:
  Gates(const FloatKernels& kernels, int units) : kernels_(kernels), units_(units) {}

  void Lstm(const Step& step) const {
    float *input = step.product, *forget = input + units_, *candidate = forget + units_;
    float* output = candidate + units_;
    Add(step.input, step.product, step.product, 4);
    Apply(Function::kSigmoid, input, 2);
    Apply(Function::kTanh, candidate);
    Apply(Function::kSigmoid, output);
    Multiply(forget, step.memory, forget);
    Multiply(input, candidate, input);
    Add(forget, input, step.memory);
    kernels_.apply(Function::kTanh, step.memory, units_, candidate);
    Multiply(output, candidate, step.state);
  }

  // The reset gate applies after the product.
  void Gru(const Step& step) const {
    float *update = step.product, *reset = update + units_, *candidate = reset + units_;
    Add(step.input, step.product, step.product, 2);
    Apply(Function::kSigmoid, update, 2);
    Multiply(reset, candidate, candidate);
    Add(step.input + 2 * units_, candidate, candidate);
    Apply(Function::kTanh, candidate);
    Multiply(update, step.state, step.state);
    constexpr float kOne = 1;
    kernels_.arithmetic(Arithmetic::kSubtract, {&kOne, true}, {update, false}, units_, update);
    Multiply(update, candidate, candidate);
    Add(step.state, candidate, step.state);
  }

  void Simple(const Step& step) const {
    Add(step.input, step.product, step.state);
    Apply(Function::kTanh, step.state);
  }

 private:
  void Add(const float* a, const float* b, float* to, int gates = 1) const {
    kernels_.arithmetic(Arithmetic::kAdd, {a, false}, {b, false}, gates * units_, to);
  }
  void Multiply(const float* a, const float* b, float* to) const {
    kernels_.arithmetic(Arithmetic::kMultiply, {a, false}, {b, false}, units_, to);
  }
  void Apply(Function function, float* values, int gates = 1) const {
    kernels_.apply(function, values, gates * units_, values);
  }

  const FloatKernels& kernels_;
  int units_;
};

struct Cell {
  std::string_view name;
  int gates, states;
  void (Gates::*advance)(const Step&) const;
};

const Cell& CellOf(const Node& node) {
  static constexpr Cell kCells[] = {
      {"LSTM", 4, 2, &Gates::Lstm}, {"GRU", 3, 1, &Gates::Gru}, {"SIMPLE", 1, 1, &Gates::Simple}};
  for (const Cell& cell : kCells) {
    if (cell.name == node.String("cell")) return cell;
  }
  Fail("cell '", node.String("cell"), "' is unknown to this release: upgrade graphpress");
}

std::unique_ptr<Layer> MakeStateProduct(const LayerSource& source) {
  Node node;
  node.op = "Int8RowMatMul";
  return MakeMatMul({node, source.constants, source.kernels});
}

// The tensors of the state's product, which must stay where they are.
struct StateProduct {
  float centered[2] = {1, 128}, real[2] = {1, 0};
  Tensor state, input_quantization = {DataType::kFloat, {2}, centered};
  Tensor output_quantization = {DataType::kFloat, {2}, real}, result = {DataType::kFloat};
  Buffer results;
  Execution execution;
};

class Recurrent : public Layer {
 public:
  explicit Recurrent(const LayerSource& source)
      : cell_(CellOf(source.node)),
        product_(MakeStateProduct(source)),
        units_(source.constants[0]->shape[0]),
        gates_(source.kernels.floats, units_),
        gives_all_steps_(source.node.Bool("gives_all_steps")),
        zeroes_masked_(source.node.Bool("zeroes_masked")) {
    Require(source.constants[0]->shape[1] == cell_.gates * units_, "a filter of shape ",
            source.constants[0]->shape, " does not suit ", cell_.gates, " gates");
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    const Tensor* mask = inputs.back()->type == DataType::kBool ? inputs.back() : nullptr;
    std::vector<Role> roles(1 + cell_.states, Role::kFloats);
    if (mask) roles.push_back(Role::kAny);
    CheckInputs(inputs, roles);
    const Shape& shape = inputs[0]->shape;
    Require(Fits(shape, {-1, -1, cell_.gates * units_}), "the input must be [steps, samples, ",
            cell_.gates * units_, "], not ", shape);
    const int64_t steps = shape[0], samples = shape[1];
    for (int i = 1; i <= cell_.states; ++i) {
      Require(inputs[i]->shape == Shape{samples, units_}, "a state of shape ", inputs[i]->shape,
              " does not suit an input of shape ", shape);
    }
    Require(!mask || mask->shape == Shape{steps, samples, 1}, "a mask of the input ", shape,
            " must be [steps, samples, 1]");
    output = {DataType::kFloat, {(gives_all_steps_ ? steps : 1) + cell_.states, samples, units_}};

    const auto product = std::make_shared<StateProduct>();
    product->state = {DataType::kFloat, {samples, units_}};
    product->execution = product_->Prepare(
        {&product->state, &product->input_quantization, &product->output_quantization},
        product->result, threads);
    product->results = Buffer(product->result.Bytes());
    product->result.data = product->results.data();
    return {[=, &output](const Workers& workers) { Run(workers, inputs, mask, *product, output); },
            product->execution.scratch_bytes, steps * product->execution.multiply_adds};
  }

  int64_t WeightBytes() const override { return product_->WeightBytes(); }

 private:
  // The states live at the end of the output.
  void Run(const Workers& workers, const Inputs& inputs, const Tensor* mask, StateProduct& product,
           const Tensor& output) const {
    const int64_t steps = inputs[0]->shape[0], samples = inputs[0]->shape[1];
    const int64_t size = samples * units_, width = cell_.gates * units_;
    float* states = output.As<float>() + output.Size() - cell_.states * size;
    std::fill_n(output.As<float>(), size, 0);
    for (int i = 0; i < cell_.states; ++i) {
      std::copy_n(inputs[1 + i]->As<float>(), size, states + i * size);
    }
    product.state.data = states;
    for (int64_t step = 0; step < steps; ++step) {
      const uint8_t* keeps = mask ? mask->As<uint8_t>() + step * samples : nullptr;
      if (!keeps || std::count(keeps, keeps + samples, 0) < samples) product.execution.run(workers);
      float* results = output.As<float>() + (gives_all_steps_ ? step * size : 0);
      ForEachRange(workers, samples, 2 * width, [&](int64_t i, int64_t end, uint8_t*) {
        for (; i < end; ++i) {
          float *state = states + i * units_, *result = results + i * units_;
          if (!keeps || keeps[i]) {
            (gates_.*cell_.advance)({inputs[0]->As<float>() + (step * samples + i) * width,
                                     product.result.As<float>() + i * width, state, state + size});
            std::copy_n(state, units_, result);
          } else if (zeroes_masked_) {
            std::fill_n(result, units_, 0);
          } else if (gives_all_steps_ && step) {
            std::copy_n(result - size, units_, result);
          }
        }
      });
    }
  }

  const Cell& cell_;
  std::unique_ptr<Layer> product_;
  int64_t units_;
  Gates gates_;
  bool gives_all_steps_, zeroes_masked_;
};

}  // namespace

std::unique_ptr<Layer> MakeRecurrent(const LayerSource& source) {
  return std::make_unique<Recurrent>(source);
}

}  // namespace graphpress

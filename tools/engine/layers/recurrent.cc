// All the steps of an LSTM, a GRU or a simple recurrent layer.
//
// The products of the input come from an earlier layer. Each step rounds the state, with a scale
// for each sample, only to multiply it. The state itself and the gates are floats.
//
// Threads share out the samples, and then need no barrier. With few samples, each thread instead
// takes a part of the units through the product and the gates, and keeps its weights in its cache.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"
#include "tools/kernels/cpu.h"

namespace graphpress {
namespace {

// A step's work on fewer weights takes about as long as handing it to another thread.
constexpr int64_t kLeastWeightsOfPart = 96 << 10;
// So many samples repay a pass over weights that come from beyond a core's own caches.
constexpr int64_t kLeastSamplesOfPass = 12;

// Some units of one sample in one step. In the products, the gates lie `stride` apart.
struct Step {
  const float* input;
  float* product;  // Of the state. It is overwritten.
  const float* previous;
  float* state;
  float* memory;  // An LSTM's second state.
};

class Gates {
 public:
  Gates(const FloatKernels& kernels, int units, int stride)
      : kernels_(kernels), units_(units), stride_(stride) {}

  void Lstm(const Step& step) const {
    const float* input = Activate(step, 0, Function::kSigmoid);
    const float* forget = Activate(step, 1, Function::kSigmoid);
    float* candidate = Activate(step, 2, Function::kTanh);
    const float* output = Activate(step, 3, Function::kSigmoid);
    Multiply(forget, step.memory, step.memory);
    Multiply(input, candidate, candidate);
    Add(step.memory, candidate, step.memory);
    kernels_.apply(Function::kTanh, step.memory, units_, candidate);
    Multiply(output, candidate, step.state);
  }

  // The reset gate applies after the product.
  void Gru(const Step& step) const {
    float* update = Activate(step, 0, Function::kSigmoid);
    const float* reset = Activate(step, 1, Function::kSigmoid);
    float* candidate = step.product + 2 * stride_;
    Multiply(reset, candidate, candidate);
    Activate(step, 2, Function::kTanh);
    Multiply(update, step.previous, step.state);
    constexpr float kOne = 1;
    kernels_.arithmetic(Arithmetic::kSubtract, {&kOne, true}, {update, false}, units_, update);
    Multiply(update, candidate, candidate);
    Add(step.state, candidate, step.state);
  }

  void Simple(const Step& step) const {
    std::copy_n(Activate(step, 0, Function::kTanh), units_, step.state);
  }

 private:
  float* Activate(const Step& step, int gate, Function function) const {
    float* values = step.product + gate * stride_;
    Add(step.input + gate * stride_, values, values);
    kernels_.apply(function, values, units_, values);
    return values;
  }
  void Add(const float* a, const float* b, float* to) const {
    kernels_.arithmetic(Arithmetic::kAdd, {a, false}, {b, false}, units_, to);
  }
  void Multiply(const float* a, const float* b, float* to) const {
    kernels_.arithmetic(Arithmetic::kMultiply, {a, false}, {b, false}, units_, to);
  }

  const FloatKernels& kernels_;
  int units_, stride_;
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

// The state's product for some units. Its tensors must stay where they are.
struct alignas(kCacheLineBytes) Part {
  Part(const Layer& product, const Shape& shape, const Span& span)
      : state{DataType::kFloat, shape},
        execution(product.Prepare({&state, &input_quantization, &output_quantization}, result, 1)),
        results(result.Bytes()),
        units(span) {
    result.data = results.data();
  }

  float centered[2] = {1, 128}, real[2] = {1, 0};
  Tensor state, input_quantization = {DataType::kFloat, {2}, centered};
  Tensor output_quantization = {DataType::kFloat, {2}, real}, result = {DataType::kFloat};
  Execution execution;
  Buffer results;
  Span units;
};

// Some samples, which take each step together.
struct Batch {
  const Tensor &products, *mask, &output;
  int64_t first, samples;
  std::vector<std::unique_ptr<Part>> parts;
  // A step reads one of the states and writes the other, since the parts do not keep pace.
  Buffer states[2], memory;
};

class Recurrent : public Layer {
 public:
  explicit Recurrent(const LayerSource& source)
      : cell_(CellOf(source.node)),
        product_(MakeStateProduct(source)),
        units_(source.constants[0]->shape[0]),
        kernels_(source.kernels),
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

    if (!samples) return {};

    const int64_t parts = PartCount(samples, threads), batches = BatchCount(samples, threads);
    const auto all = std::make_shared<std::vector<Batch>>();
    uint64_t scratch_bytes = 0;
    for (int64_t i = 0, count = batches >= parts ? batches : 1; i < count; ++i) {
      const int64_t first = samples * i / count, end = samples * (i + 1) / count;
      Batch& batch = all->emplace_back(Batch{*inputs[0], mask, output, first, end - first});
      Allot(batch, count > 1 ? 1 : parts);
      scratch_bytes = std::max(scratch_bytes, batch.parts[0]->execution.scratch_bytes);
    }
    const auto run = [this, all, inputs](const Workers& workers) {
      if (all->size() == 1) return Run(workers, inputs, all->front());
      workers.ForEach(all->size(), [&](int index, uint8_t* scratch) {
        Run({1, scratch, workers.scratch_bytes}, inputs, (*all)[index]);
      });
    };
    return {run, scratch_bytes, steps * samples * units_ * cell_.gates * units_};
  }

  int64_t WeightBytes() const override { return product_->WeightBytes(); }

 private:
  int64_t PanelChannels() const { return kernels_.gemm_tile.lanes * kernels_.gemm_tile.vectors; }

  int64_t BatchCount(int64_t samples, int threads) const {
    const bool are_cached = WeightBytes() <= int64_t{SecondLevelCacheBytes()};
    return std::clamp<int64_t>(samples / (are_cached ? 1 : kLeastSamplesOfPass), 1, threads);
  }

  int64_t PartCount(int64_t samples, int threads) const {
    // Further samples cost about half as much as the first.
    const float work = WeightBytes() * (samples + 1.0f) / 2;
    return std::clamp<float>(work / kLeastWeightsOfPart, 1,
                             std::min<int64_t>(threads, DivideUp(units_, PanelChannels())));
  }

  void Allot(Batch& batch, int64_t parts) const {
    const int64_t panels = DivideUp(units_, PanelChannels());
    for (int64_t i = 0, first = 0, end; i < parts; ++i, first = end) {
      end = std::min(panels * (i + 1) / parts * PanelChannels(), units_);
      batch.parts.push_back(std::make_unique<Part>(*product_, Shape{batch.samples, units_},
                                                   Span{units_, 1, first, end - first}));
    }
    for (Buffer* state : {&batch.states[0], &batch.states[1], &batch.memory}) {
      *state = Buffer(batch.samples * units_ * sizeof(float));
    }
  }

  // The output ends with the last states.
  void Run(const Workers& workers, const Inputs& inputs, const Batch& batch) const {
    const int64_t steps = batch.products.shape[0], all = batch.products.shape[1] * units_;
    const int64_t at = batch.first * units_, size = batch.samples * units_;
    std::fill_n(batch.output.As<float>() + at, size, 0);
    const Buffer* ends[] = {&batch.states[0], &batch.memory};
    for (int i = 0; i < cell_.states; ++i) {
      std::copy_n(inputs[1 + i]->As<float>() + at, size, ends[i]->data<float>());
    }
    workers.ForEachStep(batch.parts.size(), steps, [&](int part, int step, uint8_t* scratch) {
      Advance(batch, *batch.parts[part], step, scratch);
    });
    ends[0] = &batch.states[steps % 2];
    float* last = batch.output.As<float>() + batch.output.Size() - cell_.states * all + at;
    for (int i = 0; i < cell_.states; ++i) {
      std::copy_n(ends[i]->data<float>(), size, last + i * all);
    }
  }

  void Advance(const Batch& batch, Part& part, int64_t step, uint8_t* scratch) const {
    const int64_t samples = batch.products.shape[1], row = step * samples + batch.first;
    const int64_t width = cell_.gates * units_, first = part.units.first, count = part.units.count;
    const float* products = batch.products.As<float>() + row * width + first;
    float* results =
        batch.output.As<float>() + (gives_all_steps_ ? row : batch.first) * units_ + first;
    const uint8_t* keeps = batch.mask ? batch.mask->As<uint8_t>() + row : nullptr;
    part.state.data = batch.states[step % 2].data();
    // Another core may have made the input's products. They arrive during the state's.
    for (int64_t i = 0; batch.parts.size() > 1 && i < count; i += kCacheLineBytes / sizeof(float)) {
      for (int gate = 0; gate < cell_.gates; ++gate)
        __builtin_prefetch(products + gate * units_ + i, 0, 2);
    }
    if (!keeps || std::count(keeps, keeps + batch.samples, 0) < batch.samples) {
      part.execution.run_span(part.units, scratch);
    }
    const Gates gates(kernels_.floats, count, units_);
    for (int64_t i = 0, at = first; i < batch.samples; ++i, at += units_, results += units_) {
      const float* previous = part.state.As<float>() + at;
      float* state = batch.states[1 - step % 2].data<float>() + at;
      if (!keeps || keeps[i]) {
        (gates.*cell_.advance)({products + i * width, part.result.As<float>() + i * width + first,
                                previous, state, batch.memory.data<float>() + at});
        std::copy_n(state, count, results);
        continue;
      }
      std::copy_n(previous, count, state);
      if (zeroes_masked_) {
        std::fill_n(results, count, 0);
      } else if (gives_all_steps_ && step) {
        std::copy_n(results - samples * units_, count, results);
      }
    }
  }

  const Cell& cell_;
  std::unique_ptr<Layer> product_;
  int64_t units_;
  const Kernels& kernels_;
  bool gives_all_steps_, zeroes_masked_;
};

}  // namespace

std::unique_ptr<Layer> MakeRecurrent(const LayerSource& source) {
  return std::make_unique<Recurrent>(source);
}

}  // namespace graphpress

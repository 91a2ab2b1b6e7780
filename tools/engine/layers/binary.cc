// Add and Mul of codes, and arithmetic on floats.

#include <cmath>
#include <cstring>

#include "tools/engine/layers/broadcast.h"
#include "tools/engine/layers/layers.h"

namespace graphpress {
namespace {

// Runs up to these lengths are joined. Longer ones cost more to repeat than their calls do.
constexpr int kLongestCodeRun = 1024, kLongestFloatRun = 64;

// Writes `count` values that go round a row, from its place `first`.
template <typename T>
T* Repeat(const T* row, int period, int first, int count, T* to) {
  if (period == 1) return std::fill_n(to, count, *row) - count;
  const int head = std::min(period - first, count);
  std::copy_n(row + first, head, to);
  std::copy_n(row, std::min(first, count - head), to + head);
  for (int done = period; done < count; done *= 2) {
    std::copy_n(to, std::min(done, count - done), to + done);
  }
  return to;
}

constexpr int kFilledAtOnce = 16;

// Writes out the codes of an operand that repeats along runs, for the outputs [first, end). It may
// write kFilledAtOnce more.
uint8_t* Spread(const Broadcast& broadcast, int operand, const uint8_t* codes, int64_t first,
                int64_t end, uint8_t* to) {
  using Filling = uint8_t __attribute__((vector_size(kFilledAtOnce)));
  broadcast.ForEachRun(first, end, [=](int64_t i, int64_t a, int64_t b, int count) {
    const Filling filling = Filling{} + codes[operand ? b : a];
    for (int at = 0; at < count; at += kFilledAtOnce)
      std::memcpy(to + (i - first) + at, &filling, kFilledAtOnce);
  });
  return to;
}

class Binary : public Layer {
 public:
  Binary(const LayerSource& source, bool multiplies)
      : kernels_(source.kernels),
        multiplies_(multiplies),
        format_(source.node, Activations::kClamps) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kCodes, Role::kQuantization, Role::kCodes, Role::kQuantization,
                         Role::kQuantization});
    Broadcast broadcast(inputs[0]->shape, inputs[2]->shape);
    const int64_t period = broadcast.JoinShortRuns(kLongestCodeRun);
    output = {format_.TypeOf(output), broadcast.shape()};
    return {[this, inputs, broadcast, period, &output](const Workers& workers) {
              Run(workers, inputs, broadcast, period, output);
            },
            kElementsPerTask + kFilledAtOnce};
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return SharesFirstAxis(*inputs[0], *inputs[2]);
  }

 private:
  void Run(const Workers& workers, const Inputs& inputs, const Broadcast& broadcast, int64_t period,
           const Tensor& output) const {
    const Quantization a = Quantization::Read(*inputs[1]), b = Quantization::Read(*inputs[3]);
    const Quantization to = Quantization::Read(*inputs[4]);
    const float a_multiplier = a.scale / to.scale;
    const float b_multiplier = multiplies_ ? b.scale : b.scale / to.scale;
    const Output results = format_.For(output, to);
    const Operand wholes[] = {{inputs[0]->As<uint8_t>(), a.zero_point, a_multiplier},
                              {inputs[2]->As<uint8_t>(), b.zero_point, b_multiplier}};
    const auto kernel = multiplies_ ? kernels_.multiply : kernels_.add;
    // Short runs that each repeat one code, as under a gate for each pixel, take one call together.
    const int small = broadcast.Repeats(1);
    const bool spreads = broadcast.Repeats(small) && period == 1 &&
                         broadcast.run_length() <= kLongestCodeRun &&
                         inputs[2 * !small]->Size() == output.Size();
    ForEachRange(workers, output.Size(), 1, [&](int64_t first, int64_t end, uint8_t* scratch) {
      if (spreads) {
        Operand operands[] = {wholes[0], wholes[1]};
        operands[small].codes = Spread(broadcast, small, wholes[small].codes, first, end, scratch);
        operands[!small].codes += first;
        return kernel(operands[0], operands[1], to.zero_point, end - first,
                      Advance(results, first));
      }
      broadcast.ForEachRun(first, end, [&](int64_t i, int64_t a_index, int64_t b_index, int count) {
        Operand operands[] = {wholes[0], wholes[1]};
        operands[0].codes += a_index, operands[1].codes += b_index;
        for (const int k : {0, 1}) {
          if (!broadcast.Repeats(k)) continue;
          if (multiplies_) {
            return MultiplyByGate(operands[1 - k], operands[k], period, i % period, count,
                                  to.zero_point, Advance(results, i), scratch);
          }
          operands[k].codes = Repeat(operands[k].codes, period, i % period, count, scratch);
        }
        kernel(operands[0], operands[1], to.zero_point, count, Advance(results, i));
      });
    });
  }

  // A gate for each channel becomes floats once, for many rows. It starts at its place `first`.
  void MultiplyByGate(Operand values, Operand gate, int period, int first, int count, float offset,
                      Output output, uint8_t* scratch) const {
    int chunk = std::min<int>(ChunkOfRows(period), count);
    float* factors = reinterpret_cast<float*>(scratch);
    gate.codes = Repeat(gate.codes, period, first, chunk,
                        scratch + RoundUp(chunk, kOverreadBytes) * sizeof(float));
    kernels_.rescale(gate, 0, chunk, {factors, ActivationFormat::kFloats, -INFINITY, INFINITY});
    for (int done; count > 0; count -= done, values.codes += done, output = Advance(output, done)) {
      chunk = std::min(chunk, count), done = count / chunk * chunk;
      kernels_.multiply_rows(values, factors, offset, chunk, done / chunk, output);
    }
  }

  const Kernels& kernels_;
  bool multiplies_;
  OutputFormat format_;
};

class FloatBinary : public Layer {
 public:
  explicit FloatBinary(const LayerSource& source) : kernels_(source.kernels) {
    constexpr std::string_view kNames[] = {"ADD", "SUB", "MUL", "DIV"};  // In Arithmetic's order.
    const std::string_view name = source.node.String("operation");
    const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
    Require(found != std::end(kNames), "operation '", name, "' is not ADD, SUB, MUL or DIV");
    operation_ = static_cast<Arithmetic>(found - kNames);
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats, Role::kFloats});
    const Broadcast broadcast(inputs[0]->shape, inputs[1]->shape);
    output = {DataType::kFloat, broadcast.shape()};
    // Where short runs each repeat one value of a small operand, as in a group norm, that operand
    // is first written out along them.
    const int small = broadcast.Repeats(1);
    const int64_t run = broadcast.run_length(), count = inputs[small]->Size();
    if (!broadcast.Repeats(small) || run > kLongestFloatRun || 2 * count * run >= output.Size())
      return PrepareRuns(inputs, output);
    const auto values = std::make_shared<Table<float>>(count * run);
    const auto widened = std::make_shared<Tensor>(
        Tensor{DataType::kFloat, broadcast.WithRunAxes(inputs[small]->shape), values->data()});
    Inputs operands = inputs;
    operands[small] = widened.get();
    Execution execution = PrepareRuns(operands, output);
    const auto after_widening = [=, source = inputs[small]](auto work) {
      return [=, kept = widened](const auto&... arguments) {
        for (int64_t i = 0; i < count; ++i)
          std::fill_n(&(*values)[i * run], run, source->As<float>()[i]);
        work(arguments...);
      };
    };
    execution.run = after_widening(execution.run);
    execution.run_within = after_widening(execution.run_within);
    return execution;
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return SharesFirstAxis(*inputs[0], *inputs[1]);
  }
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    return {axis - rank + int(inputs[0]->shape.size()), axis - rank + int(inputs[1]->shape.size())};
  }

  std::optional<Arithmetic> OnlyCalculates() const override { return operation_; }

  // A mean over tokens multiplies the padding by zero.
  std::optional<TokenFilter> FilterOfTokens(const Inputs& inputs) const override {
    for (int mask = 0; mask < 2 && operation_ == Arithmetic::kMultiply; ++mask) {
      const Shape& shape = inputs[1 - mask]->shape;
      if (shape.size() != 3 || inputs[mask]->shape != Shape{shape[0], shape[1], 1}) continue;
      const auto find = [tokens = shape[1]](const Tensor* const* masks, int64_t sample) {
        const float* factors = masks[0]->As<float>() + sample * tokens;
        return TokenRange::Around(tokens, [&](int token) { return factors[token] != 0; });
      };
      return TokenFilter{{1 - mask}, {mask}, shape[0], shape[1], find};
    }
    return {};
  }

 private:
  Execution PrepareRuns(const Inputs& inputs, Tensor& output) const {
    Broadcast broadcast(inputs[0]->shape, inputs[1]->shape);
    const int period = broadcast.JoinShortRuns(kLongestFloatRun);
    return ByRuns(output.Size(), 1, [=, &output](int64_t first, int64_t end) {
      broadcast.ForEachRun(first, end, [&](int64_t i, int64_t a, int64_t b, int count) {
        const FloatOperand left = {inputs[0]->As<float>() + a, broadcast.Repeats(0)};
        const FloatOperand right = {inputs[1]->As<float>() + b, broadcast.Repeats(1)};
        float* results = output.As<float>() + i;
        period == 1 ? kernels_.floats.arithmetic(operation_, left, right, count, results)
                    : RunRows(left, right, period, i % period, count, results);
      });
    });
  }

  // One operand repeats a row of `period` values, from its place `first`.
  void RunRows(FloatOperand a, FloatOperand b, int period, int first, int count, float* to) const {
    constexpr int kRowsAtOnce = 16;
    float rows[kRowsAtOnce * kLongestFloatRun];
    FloatOperand &repeated = a.repeats ? a : b, &other = a.repeats ? b : a;
    const int chunk = std::min(kRowsAtOnce * period, count);
    repeated = {Repeat(repeated.values, period, first, chunk, rows), false};
    for (int some; count > 0; count -= some, other.values += some, to += some) {
      kernels_.floats.arithmetic(operation_, a, b, some = std::min(chunk, count), to);
    }
  }

  const Kernels& kernels_;
  Arithmetic operation_;
};

}  // namespace

std::unique_ptr<Layer> MakeArithmetic(const LayerSource& source) {
  return std::make_unique<FloatBinary>(source);
}

std::unique_ptr<Layer> MakeAdd(const LayerSource& source) {
  return std::make_unique<Binary>(source, false);
}

std::unique_ptr<Layer> MakeMul(const LayerSource& source) {
  return std::make_unique<Binary>(source, true);
}

}  // namespace graphpress

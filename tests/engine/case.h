// Seeded random layers, to run on any kernel path.

#ifndef GRAPHPRESS_TESTS_ENGINE_CASE_H_
#define GRAPHPRESS_TESTS_ENGINE_CASE_H_

#include <algorithm>
#include <cmath>
#include <list>
#include <random>

#include "tests/engine/graph_writer.h"
#include "tools/engine/schedule/network.h"

namespace graphpress {

inline std::mt19937 generator(20240229);

inline int Between(int low, int high) { return low + generator() % (high - low + 1); }

template <typename T>
T OneOf(std::initializer_list<T> options) {
  return options.begin()[generator() % options.size()];
}

// One layer with its inputs.
class Case {
 public:
  explicit Case(const char* op) : node_(NodeDef("layer", op, {}, "")), text_(op) {}

  void Set(const char* name, const char* value) { Add(name, Text(name, value), value); }
  void Set(const char* name, int value) { Add(name, Int(name, value), std::to_string(value)); }
  void Set(const char* name, const Shape& values) {
    Add(name, Ints(name, values), ToString(values));
  }
  void SetBool(const char* name, bool value) { Add(name, Bool(name, value), value ? "1" : "0"); }
  void SetFloat(const char* name, float value) {
    Add(name, Float(name, value), std::to_string(value));
  }
  void SetFloats(const char* name, int64_t count, float size) {
    std::vector<float> values(count);
    for (float& value : values) value = size * Between(-1024, 1024) / 1024;
    SetFloats(name, values);
  }
  void SetFloats(const char* name, const std::vector<float>& values) {
    Add(name, Floats(name, values), std::to_string(values.size()));
  }

  void SetOutputType(DataType type = Between(0, 3) ? DataType::kUint8 : DataType::kFloat) {
    Add("out_type", Type("out_type", type), TypeName(type));
  }
  void SetActivation() { Set("activation", OneOf({"NONE", "NONE", "RELU", "RELU6"})); }
  void SetAnyActivation(int64_t channels) {
    if (Between(0, 2)) return SetActivation();
    Set("activation",
        OneOf({"PRELU", "SIGMOID", "TANH", "SWISH", "HARD_SIGMOID", "HARD_SWISH", "GELU",
               "GELU_TANH", "FAST_GELU", "FAST_SWISH", "ELU", "SOFTPLUS", "MISH"}));
    SetFloats("slopes", OneOf<int64_t>({1, channels}), 1.5);
    SetFloats("gains", OneOf<int64_t>({0, 1, channels}), 3);
  }

  template <typename T, typename Next>
  void AddInput(DataType type, const Shape& shape, Next next) {
    std::vector<T> values(ElementCount(shape));
    std::generate(values.begin(), values.end(), next);
    inputs_.push_back({{type, shape}, std::string(BytesOf(values))});
    text_ += " " + ToString(shape);
  }

  void AddCodes(const Shape& shape) {
    const int kind = Between(0, 5), most = Between(1, 100);  // Small ones allow long int16 runs.
    AddInput<uint8_t>(DataType::kUint8, shape, [&] {
      return kind == 0 ? 255 : kind == 1 ? OneOf({0, 255}) : Between(0, kind < 4 ? 255 : most);
    });
  }

  void AddFloats(const Shape& shape, float size) {
    AddInput<float>(DataType::kFloat, shape, [&] { return size * Between(-1024, 1024) / 1024; });
  }

  void AddValues(const std::vector<float>& values) {
    AddInput<float>(DataType::kFloat, {static_cast<int64_t>(values.size())},
                    [next = values.begin()]() mutable { return *next++; });
  }

  // Powers of two make ties common, which tests the rounding.
  void AddQuantization(float typical_scale) {
    AddValues({OneOf({std::exp2(std::round(std::log2(typical_scale))),
                      typical_scale * Between(500, 2000) / 1000, typical_scale,
                      Between(0, 9) ? typical_scale : 1e-12f}),
               static_cast<float>(OneOf({0, 128, 255, Between(0, 255), Between(64, 192)}))});
  }

  // From weights that overflow int16 in every pair, to ones that allow the longest runs.
  void AddFilter(const Shape& shape, int64_t channels, int64_t depth) {
    const int kind = Between(0, 7);
    AddInput<int8_t>(DataType::kInt8, shape, [&] {
      const int weights[] = {-128,
                             127,
                             OneOf({-128, 127}),
                             OneOf({-65, -64, 0, 64, 65}),
                             OneOf({16, 16, 17}),
                             -OneOf({32, 32, 33}),
                             Between(-9, 9),
                             Between(-128, 127)};
      return weights[kind];
    });
    const float gain =
        (kind == 6 ? 8 : 64) * (kind == 0 || kind == 1 ? 2.f * depth : std::sqrt(depth));
    AddFloats({channels}, 1 / gain);
    AddFloats({channels}, 2);
  }

  // What the weights are packed for. An outlier's quantization differs from that.
  void ExpectZeroPoint(int zero_point) { expected_zero_point_ = zero_point; }

  void MaybeAddResidual() {
    if (Between(0, 1)) return;
    Shape shape;
    Run(kReferenceKernels, 1, &shape);
    AddCodes(shape);
    AddQuantization(0.02);
  }

  // A residual of floats, which some kernels add themselves.
  void AddAddends() { has_addends_ = true, text_ += " with addends"; }

  // Factors for the input. The reference on one thread applies them beforehand, and the others hand
  // them to the layer.
  enum class Gate { kNone, kByChannel, kByValue };
  void AddGate(Gate gate) { gate_ = gate, text_ += " with gate " + std::to_string(int(gate)); }

  // These change a finished case. The layer may then refuse it.
  void EmptyTheBatch();
  void KeepOnePixel();
  void AddSpecialFloats();

  // Returns the Outcome.
  std::string Run(const Kernels& kernels, int threads, Shape* shape = nullptr) const;
  std::string GraphOfRegion() const;
  const std::string& text() const { return text_; }

 private:
  struct Input {
    Tensor tensor;  // Without data.
    std::string bytes;
  };

  bool IsQuantization(size_t input) const;
  bool IsData(size_t input) const;  // Not weights or a quantization.
  void Add(const char* name, const std::string& attribute, const std::string& text) {
    node_ += attribute, attributes_ += attribute;
    text_ += std::string(" ") + name + "=" + text;
  }

  std::string node_, attributes_, text_;
  std::vector<Input> inputs_;
  float expected_zero_point_ = 0;
  bool has_addends_ = false;
  Gate gate_ = Gate::kNone;
};

struct Sweep {
  Case (*make)();
  int count;
};

// Between them, they have every op.
const std::vector<Sweep>& Sweeps();

}  // namespace graphpress

#endif  // GRAPHPRESS_TESTS_ENGINE_CASE_H_

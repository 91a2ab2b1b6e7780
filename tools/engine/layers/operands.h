// Checks and conversions that every layer applies to its inputs and output.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_OPERANDS_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_OPERANDS_H_

#include <algorithm>
#include <cstring>
#include <numeric>

#include "tools/engine/layers/layer.h"
#include "tools/kernels/buffer.h"

namespace graphpress {

enum class Role { kCodes, kQuantization, kFloats, kCodesOrFloats, kAny };

// Throws unless the inputs have just these roles.
void CheckInputs(const Inputs& inputs, const std::vector<Role>& roles);
void CheckType(const Tensor& tensor, DataType type, const char* name);

// Checks that the one input holds ids, and gives the form of the rows that they look up.
Tensor LookedUpRows(const Inputs& inputs, int64_t row_length);

// Throws unless each id is a row of the table.
void CheckIds(const Tensor& ids, int64_t rows);

float FiniteFloat(const Node& node, const char* attribute);

// Throws unless the attribute, which may be absent, lists each axis once.
Shape ReadPermutation(const Node& node, const char* attribute);

// Turns a negative axis into a positive one.
int CheckAxis(int64_t axis, const Shape& shape);

template <typename T>
std::vector<T> CopyValues(const Tensor& tensor) {
  std::vector<T> values(tensor.Size());
  if (!values.empty()) std::memcpy(values.data(), tensor.data, tensor.Bytes());
  return values;
}

// Finite floats: one for all channels, or one for each.
class ChannelValues {
 public:
  ChannelValues(std::vector<float> values, const char* name);
  ChannelValues(const Tensor& tensor, const char* name);
  ChannelValues(const Node& node, const char* attribute, float if_absent);

  const std::vector<float>& values() const { return values_; }
  int64_t size() const { return values_.size(); }
  float operator[](int64_t index) const { return values_[index % values_.size()]; }
  // Throws unless they suit a tensor of this shape.
  void Check(const Shape& shape) const;

 private:
  std::vector<float> values_;
  const char* name_;
};

enum class Activations { kNone, kClamps, kAll };

// The attributes `out_type`, `activation`, `slopes` and `gains`, where the op has them.
class OutputFormat {
 public:
  explicit OutputFormat(const Node& node, Activations allowed = Activations::kNone);

  // Floats, if Prepare was given an output that is float already.
  DataType TypeOf(const Tensor& output) const {
    return output.type == DataType::kFloat ? output.type : type_;
  }
  bool GivesFloats() const { return type_ == DataType::kFloat; }
  Output For(const Tensor& output, const Quantization& quantization) const;
  bool HasActivation() const { return curve_ != Curve::kNone || activation_.low == 0; }
  Curve curve() const { return curve_; }
  const ChannelValues& slopes() const { return slopes_; }
  const ChannelValues& gains() const { return gains_; }

 private:
  DataType type_;
  Range activation_;
  Curve curve_;
  ChannelValues slopes_, gains_;
};

inline ActivationFormat FormatOf(const Tensor& tensor) {
  return tensor.type == DataType::kFloat ? ActivationFormat::kFloats : ActivationFormat::kCodes;
}

inline Output Advance(Output output, ptrdiff_t elements) {
  output.data = static_cast<char*>(output.data) +
                elements * (output.format == ActivationFormat::kFloats ? sizeof(float) : 1);
  return output;
}

// The elements of a chunk that holds whole rows of channels, and repays a kernel's call. It is
// whole vectors too, unless its constants would then push the data out of the first-level cache.
inline int64_t ChunkOfRows(int64_t channels) {
  const int64_t in_vectors = std::lcm(channels, kOverreadBytes);
  return RoundUp(512, in_vectors <= 2048 ? in_vectors : channels);
}

// For a layer whose output has the bytes of its input. It copies them only if it must.
Execution Unchanged(const Tensor& input, const Tensor& output);
void CopyUnlessThere(const Workers& workers, const Tensor& from, void* to);

// Layer::AxesBehind, for a layer that works on each row of its first input.
std::vector<int> AxesBehindRows(const Inputs& inputs, int rank, int axis);

// Below this many elements, simple work is not worth handing to another thread.
constexpr int64_t kElementsPerTask = 16384;

// The items of each task. Equal shares leave each thread the rows that the last layer gave it.
int64_t ItemsPerTask(int64_t count, int64_t elements_each, int threads);

// Calls work(first, end, scratch) on ranges that cover `count` items of `elements_each`.
template <typename Work>
void ForEachRange(const Workers& workers, int64_t count, int64_t elements_each, const Work& work) {
  const int64_t per_task = ItemsPerTask(count, elements_each, workers.threads);
  workers.ForEach(DivideUp(count, per_task), [&](int task, uint8_t* scratch) {
    work(task * per_task, std::min(count, (task + 1) * per_task), scratch);
  });
}

// The execution that calls work(first, end) on runs of a tensor's `count` items, whichever tokens
// are wanted. It may work in place.
template <typename Work>
Execution ByRuns(int64_t count, int64_t elements_each, Work work) {
  Execution execution = Execution::InPlace([=](const Workers& workers) {
    ForEachRange(workers, count, elements_each,
                 [&](int64_t first, int64_t end, uint8_t*) { work(first, end); });
  });
  execution.run_within = [=](const Workers& workers, const TokenRanges& ranges) {
    ForEachRange(
        workers, ranges.Count(count), elements_each, [&](int64_t from, int64_t to, uint8_t*) {
          ranges.ForEachRun(count, from, to,
                            [&](int64_t first, int64_t size) { work(first, first + size); });
        });
  };
  return execution;
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_OPERANDS_H_

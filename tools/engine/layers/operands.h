// Checks and conversions that every layer applies to its inputs and output.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_OPERANDS_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_OPERANDS_H_

#include <algorithm>
#include <cstring>

#include "tools/engine/layer.h"
#include "tools/kernels/buffer.h"

namespace graphpress {

// real value = scale * (code - zero_point). In a graph it is a float32 tensor of these two.
struct Quantization {
  float scale = 0;
  int32_t zero_point = 0;

  // Throws unless the scale is positive and normal, and the zero point is a code.
  static Quantization Read(const Tensor& tensor);

  bool operator==(const Quantization& other) const {
    return scale == other.scale && zero_point == other.zero_point;
  }
};

enum class Role { kCodes, kQuantization, kFloats };

// Throws unless the inputs have just these roles.
void CheckInputs(const Inputs& inputs, const std::vector<Role>& roles);
void CheckType(const Tensor& tensor, DataType type, const char* name);

// Turns a negative axis into a positive one.
int CheckAxis(int64_t axis, const Shape& shape);

template <typename T>
std::vector<T> CopyValues(const Tensor& tensor) {
  std::vector<T> values(tensor.Size());
  if (!values.empty()) std::memcpy(values.data(), tensor.data, tensor.Bytes());
  return values;
}

// The attributes `out_type` and `activation`, where the op has them.
class OutputFormat {
 public:
  explicit OutputFormat(const Node& node);

  DataType type() const { return type_; }
  Output For(const Tensor& output, const Quantization& quantization) const;

 private:
  DataType type_;
  Range activation_;
};

inline Output Advance(Output output, ptrdiff_t elements) {
  output.data = static_cast<char*>(output.data) + elements * (output.is_float ? sizeof(float) : 1);
  return output;
}

// Below this many elements, simple work is not worth handing to another thread.
constexpr int64_t kElementsPerTask = 16384;

// Calls work(first, end, scratch) on ranges that cover `count` items of `elements_each`.
template <typename Work>
void ForEachRange(const Workers& workers, int64_t count, int64_t elements_each, const Work& work) {
  const int64_t per_task = DivideUp(kElementsPerTask, std::max<int64_t>(elements_each, 1));
  workers.ForEach(DivideUp(count, per_task), [&](int task, uint8_t* scratch) {
    work(task * per_task, std::min(count, (task + 1) * per_task), scratch);
  });
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_OPERANDS_H_

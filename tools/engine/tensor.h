#ifndef GRAPHPRESS_TOOLS_ENGINE_TENSOR_H_
#define GRAPHPRESS_TOOLS_ENGINE_TENSOR_H_

#include <cstdint>
#include <string>
#include <vector>

namespace graphpress {

// Numbered as in TensorFlow.
enum class DataType { kFloat = 1, kInt32 = 3, kUint8 = 4, kInt8 = 6, kInt64 = 9, kBool = 10 };

// Throws for a type that the engine lacks.
DataType ToDataType(int64_t number);
DataType StorageType(int64_t number);  // The same, but quint8 is uint8.
bool IsStorable(int64_t number);
const char* TypeName(DataType type);
int ElementBytes(DataType type);

using Shape = std::vector<int64_t>;

// Kernels index with int, and need room to round up.
constexpr int64_t kMaxElements = 2'000'000'000;
constexpr size_t kMaxRank = 254;  // As in TensorFlow.

// Throws if a size is negative, or the shape passes those limits.
int64_t ElementCount(const Shape& shape);
std::string ToString(const Shape& shape);

// Throws if a block of this size could not be indexed, as happens on a 32-bit CPU.
size_t Addressable(uint64_t bytes);

// Dense and row-major. It does not own its data.
struct Tensor {
  DataType type = DataType::kUint8;
  Shape shape;
  void* data = nullptr;

  template <typename T>
  T* As() const {
    return static_cast<T*>(data);
  }
  int64_t Size() const { return ElementCount(shape); }
  size_t Bytes() const { return Addressable(Size() * ElementBytes(type)); }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_TENSOR_H_

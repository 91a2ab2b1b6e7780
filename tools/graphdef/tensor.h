#ifndef GRAPHPRESS_TOOLS_GRAPHDEF_TENSOR_H_
#define GRAPHPRESS_TOOLS_GRAPHDEF_TENSOR_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace graphpress {

// Numbered as in TensorFlow.
enum class DataType {
  kFloat = 1,
  kDouble = 2,
  kInt32 = 3,
  kUint8 = 4,
  kInt16 = 5,
  kInt8 = 6,
  kComplex64 = 8,
  kInt64 = 9,
  kBool = 10,
  kBfloat16 = 14,
  kUint16 = 17,
  kComplex128 = 18,
  kHalf = 19,
  kUint32 = 22,
  kUint64 = 23,
};

// Throws for a type that the engine lacks.
DataType ToDataType(int64_t number);
DataType StorageType(int64_t number);  // The same, but quint8 is uint8.
bool IsStorable(int64_t number);
const char* TypeName(DataType type);
int ElementBytes(DataType type);
bool IsFloating(DataType type);

using Shape = std::vector<int64_t>;

// Kernels index with int, and need room to round up.
constexpr int64_t kMaxElements = 2'000'000'000;
constexpr size_t kMaxRank = 254;  // As in TensorFlow.

// Throws if a size is negative, or the shape passes those limits.
int64_t ElementCount(const Shape& shape);
std::string ToString(const Shape& shape);
// Whether a shape matches a declared one, in which -1 stands for any size.
bool Fits(const Shape& shape, const Shape& declared);

// Throws if a block of this size could not be indexed, as happens on a 32-bit CPU.
size_t Addressable(uint64_t bytes);

struct Tensor;

// Keeps products of scales clear of denormals, which some CPUs flush to zero.
constexpr float kSmallestScale = 1e-18f;

// real value = scale * (code - zero_point). In a graph it is a float32 tensor of these two.
struct Quantization {
  float scale = 0;
  int32_t zero_point = 0;

  // Throws unless the scale is positive and normal, and the zero point is a code.
  static Quantization Read(const Tensor& tensor);
  static Quantization Spanning(float low, float high);  // A finite range that holds zero.

  bool operator==(const Quantization& other) const {
    return scale == other.scale && zero_point == other.zero_point;
  }
};

// The samples of a tensor of codes that have a quantization of their own in this call, because
// they left a calibrated range. A scale of NaN marks one that came from NaN or infinity.
struct Outliers {
  int64_t parts = 0;  // The tensor is this many equal runs of codes, usually one for each sample.
  std::map<int64_t, Quantization> by_part;
  Quantization usual;  // Of the other parts.
  std::string cause;   // Names the input and its range, for a layer that cannot take outliers.
};

// Dense and row-major. It does not own its data.
struct Tensor {
  DataType type = DataType::kUint8;
  Shape shape;
  void* data = nullptr;
  Outliers outliers = {};
  bool may_hold_outliers = false;  // Every layer that they would reach is sure to take them.

  template <typename T>
  T* As() const {
    return static_cast<T*>(data);
  }
  int64_t Size() const { return ElementCount(shape); }
  int64_t Samples() const { return shape.size() < 2 ? 1 : shape[0]; }
  size_t Bytes() const { return Addressable(Size() * ElementBytes(type)); }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_GRAPHDEF_TENSOR_H_

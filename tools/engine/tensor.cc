#include "tools/engine/tensor.h"

#include <cmath>

#include "tools/engine/error.h"

namespace graphpress {

namespace {

constexpr int kQuint8 = 12;

bool IsDataType(int64_t number) {
  for (DataType type : {DataType::kFloat, DataType::kInt32, DataType::kUint8, DataType::kInt8,
                        DataType::kInt64, DataType::kBool}) {
    if (number == static_cast<int>(type)) return true;
  }
  return false;
}

}  // namespace

DataType ToDataType(int64_t number) {
  Require(IsDataType(number), "data type ", number,
          " is not float32, int32, int64, uint8, int8 or bool");
  return static_cast<DataType>(number);
}

DataType StorageType(int64_t number) {
  return number == kQuint8 ? DataType::kUint8 : ToDataType(number);
}

bool IsStorable(int64_t number) { return number == kQuint8 || IsDataType(number); }

const char* TypeName(DataType type) {
  switch (type) {
    case DataType::kFloat:
      return "float32";
    case DataType::kInt32:
      return "int32";
    case DataType::kInt64:
      return "int64";
    case DataType::kBool:
      return "bool";
    case DataType::kUint8:
      return "uint8";
    default:
      return "int8";
  }
}

int ElementBytes(DataType type) {
  if (type == DataType::kInt64) return 8;
  return type == DataType::kFloat || type == DataType::kInt32 ? 4 : 1;
}

int64_t ElementCount(const Shape& shape) {
  Require(shape.size() <= kMaxRank, "a shape has over ", kMaxRank, " axes");
  // Zeros are left out of the check, so that the other sizes of an empty tensor are bounded too.
  int64_t count = 1;
  bool is_empty = false;
  for (int64_t size : shape) {
    if (size < 0 || size > kMaxElements / count) {
      Fail("shape ", ToString(shape), " is negative or over ", kMaxElements,
           " elements: use a smaller input or model");
    }
    size == 0 ? is_empty = true : count *= size;
  }
  return is_empty ? 0 : count;
}

size_t Addressable(uint64_t bytes) {
  Require(bytes < PTRDIFF_MAX, bytes, " bytes are too many for a 32-bit program: use a 64-bit one");
  return bytes;
}

std::string ToString(const Shape& shape) {
  std::string text;
  for (int64_t size : shape) text += (text.empty() ? "" : ",") + std::to_string(size);
  return "[" + text + "]";
}

Quantization Quantization::Read(const Tensor& tensor) {
  const float scale = tensor.As<float>()[0], zero_point = tensor.As<float>()[1];
  Require(scale > 0 && std::isnormal(scale) && zero_point >= 0 && zero_point <= 255 &&
              zero_point == std::floor(zero_point),
          "a quantization is a positive scale and a whole zero point from 0 to 255, not [", scale,
          ", ", zero_point, "]");
  return {scale, static_cast<int32_t>(zero_point)};
}

Quantization Quantization::Spanning(float low, float high) {
  const float scale = std::max(high / 255 - low / 255, kSmallestScale);
  return {scale, static_cast<int32_t>(std::min(std::nearbyint(0 - low / scale), 255.0f))};
}

}  // namespace graphpress

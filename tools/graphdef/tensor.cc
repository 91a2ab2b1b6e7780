#include "tools/graphdef/tensor.h"

#include <algorithm>
#include <cmath>

#include "tools/graphdef/error.h"

namespace graphpress {

namespace {

constexpr int kQuint8 = 12;

struct TypeFacts {
  const char* name;
  int bytes;
};

// By TensorFlow's number. The engine lacks the types that have no entry.
constexpr TypeFacts kTypes[] = {{},
                                {"float32", 4},
                                {"float64", 8},
                                {"int32", 4},
                                {"uint8", 1},
                                {"int16", 2},
                                {"int8", 1},
                                {},
                                {"complex64", 8},
                                {"int64", 8},
                                {"bool", 1},
                                {},
                                {},
                                {},
                                {"bfloat16", 2},
                                {},
                                {},
                                {"uint16", 2},
                                {"complex128", 16},
                                {"float16", 2},
                                {},
                                {},
                                {"uint32", 4},
                                {"uint64", 8}};

bool IsDataType(int64_t number) {
  return uint64_t(number) < std::size(kTypes) && kTypes[number].name;
}

}  // namespace

DataType ToDataType(int64_t number) {
  Require(IsDataType(number), "data type ", number, " is not a number or a bool");
  return static_cast<DataType>(number);
}

DataType StorageType(int64_t number) {
  return number == kQuint8 ? DataType::kUint8 : ToDataType(number);
}

bool IsStorable(int64_t number) { return number == kQuint8 || IsDataType(number); }

const char* TypeName(DataType type) { return kTypes[static_cast<int>(type)].name; }

int ElementBytes(DataType type) { return kTypes[static_cast<int>(type)].bytes; }

bool IsFloating(DataType type) {
  return type == DataType::kFloat || type == DataType::kDouble || type == DataType::kHalf ||
         type == DataType::kBfloat16;
}

int64_t ElementCount(const Shape& shape) {
  Require(shape.size() <= kMaxRank, "a shape has over ", kMaxRank, " axes");
  // Zeros are left out of the check, so that the other sizes of an empty tensor are bounded too.
  int64_t count = 1;
  bool is_empty = false;
  for (int64_t size : shape) {
    if (size < 0 || size > kMaxElements || size * count > kMaxElements) {
      Fail("shape ", shape, " is negative or over ", kMaxElements,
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

std::string ToString(const Shape& shape) { return OneLine(shape); }

bool Fits(const Shape& shape, const Shape& declared) {
  return std::equal(shape.begin(), shape.end(), declared.begin(), declared.end(),
                    [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; });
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

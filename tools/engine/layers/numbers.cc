#include "tools/engine/layers/numbers.h"

#include <cmath>
#include <type_traits>

#include "tools/engine/layers/float_math.h"
#include "tools/graphdef/error.h"

namespace graphpress {
namespace {

// A file's bool may be any byte.
struct Bool {
  uint8_t byte;
};
struct Half {
  uint16_t bits;
};
struct Bfloat16 {
  uint16_t bits;
};
template <typename Part>
struct ComplexOf {
  Part real, imaginary;
};

template <typename T>
T Decode(T value) {
  return value;
}
int Decode(Bool value) { return value.byte != 0; }
template <typename Part>
Part Decode(ComplexOf<Part> value) {
  return value.real;
}
float Decode(Bfloat16 value) { return FloatOfBits(uint32_t{value.bits} << 16); }
float Decode(Half value) {
  const uint32_t sign = uint32_t{value.bits} >> 15 << 31, rest = value.bits & 0x7fff;
  const uint32_t rebiased = (rest << 13) + ((rest >= 0x7c00 ? 255 - 31 : 127 - 15) << 23);
  return FloatOfBits(sign | (rest < 0x400 ? BitsOf(int(rest) * 0x1p-24f) : rebiased));
}

// Drops the low bits, to the nearest and on a tie to even.
uint32_t RoundOff(uint32_t bits, int count) {
  return (bits + (1 << (count - 1)) - 1 + (bits >> count & 1)) >> count;
}

Half ToHalf(float value) {
  const float size = std::abs(value);
  // Floats near 0.5 are spaced as the subnormal halves are.
  const uint32_t subnormal = BitsOf(size + 0.5f) - BitsOf(0.5f);
  const uint32_t normal = RoundOff(BitsOf(size) - ((127 - 15) << 23), 13);
  const uint32_t rest = size < 0x1p-14f ? subnormal
                        : size < 65520  ? normal
                        : size == size  ? 0x7c00
                                        : 0x7e00;
  return {static_cast<uint16_t>(BitsOf(value) >> 31 << 15 | rest)};
}

template <typename To, typename From>
To Encode(From value) {
  if constexpr (std::is_same_v<To, Bool>) {
    return {value != 0};
  } else if constexpr (std::is_same_v<To, ComplexOf<float>> ||
                       std::is_same_v<To, ComplexOf<double>>) {
    return {static_cast<decltype(To::real)>(value), 0};
  } else if constexpr (std::is_same_v<To, Half>) {
    return ToHalf(value);
  } else if constexpr (std::is_same_v<To, Bfloat16>) {
    return {static_cast<uint16_t>(value == value ? RoundOff(BitsOf(value), 16) : 0x7fc0)};
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    // A value out of range is undefined, in TensorFlow as in C++. Here it is 0.
    if constexpr (std::is_same_v<To, uint64_t>) {
      if (value >= 0 && value < 0x1p64f) return value;
    }
    using Whole =
        std::conditional_t<sizeof(To) < 4 || std::is_same_v<To, int32_t>, int32_t, int64_t>;
    constexpr From kBound = sizeof(Whole) == 4 ? 0x1p31f : 0x1p63f;
    return static_cast<Whole>(value >= -kBound && value < kBound ? value : 0);
  } else {
    return value;
  }
}

template <typename Action>
void WithStoredType(DataType type, const Action& action) {
  switch (type) {
    case DataType::kFloat:
      return action(float());
    case DataType::kDouble:
      return action(double());
    case DataType::kHalf:
      return action(Half());
    case DataType::kBfloat16:
      return action(Bfloat16());
    case DataType::kComplex64:
      return action(ComplexOf<float>());
    case DataType::kComplex128:
      return action(ComplexOf<double>());
    case DataType::kBool:
      return action(Bool());
    case DataType::kInt8:
      return action(int8_t());
    case DataType::kUint8:
      return action(uint8_t());
    case DataType::kInt16:
      return action(int16_t());
    case DataType::kUint16:
      return action(uint16_t());
    case DataType::kInt32:
      return action(int32_t());
    case DataType::kUint32:
      return action(uint32_t());
    case DataType::kInt64:
      return action(int64_t());
    case DataType::kUint64:
      return action(uint64_t());
  }
}

// Only the conversions of activations and masks repay the size of vector code.
template <typename From, typename To, bool kUsesVectors>
void Convert(const From* __restrict from, int count, To* __restrict to) {
  for (int i = 0; i < count; ++i) {
    to[i] = Encode<To>(Decode(from[i]));
    if (!kUsesVectors) asm volatile("");
  }
}

}  // namespace

template <typename Wide>
void LoadAs(const Tensor& tensor, int64_t first, int count, Wide* values) {
  WithStoredType(tensor.type, [&](auto zero) {
    using T = decltype(zero);
    Convert<T, Wide, sizeof(Wide) == 4>(tensor.As<T>() + first, count, values);
  });
}

template <typename Wide>
void StoreFrom(const Wide* values, int count, const Tensor& tensor, int64_t first) {
  WithStoredType(tensor.type, [&](auto zero) {
    using T = decltype(zero);
    Convert<Wide, T, sizeof(Wide) == 4>(values, count, tensor.As<T>() + first);
  });
}

template void LoadAs(const Tensor&, int64_t, int, float*);
template void LoadAs(const Tensor&, int64_t, int, double*);
template void LoadAs(const Tensor&, int64_t, int, int64_t*);
template void StoreFrom(const float*, int, const Tensor&, int64_t);
template void StoreFrom(const double*, int, const Tensor&, int64_t);
template void StoreFrom(const int64_t*, int, const Tensor&, int64_t);

void LoadIntegers(const Tensor& tensor, int64_t first, int count, int64_t* values) {
  if (!(Only(tensor.type) & kIntegers))
    Fail("an index or size must be an integer, not ", TypeName(tensor.type));
  LoadAs(tensor, first, count, values);
}

int64_t IntAt(const Tensor& tensor, int64_t index) {
  if (tensor.type == DataType::kInt32) return tensor.As<int32_t>()[index];
  int64_t value;
  LoadIntegers(tensor, index, 1, &value);
  return value;
}

}  // namespace graphpress

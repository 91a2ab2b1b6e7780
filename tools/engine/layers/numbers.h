// Converts between the types of tensors and the three types that the engine computes in.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_NUMBERS_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_NUMBERS_H_

#include "tools/graphdef/tensor.h"

namespace graphpress {

// One bit for each of TensorFlow's type numbers.
using TypeSet = uint32_t;

constexpr TypeSet Only(DataType type) { return TypeSet{1} << static_cast<int>(type); }
constexpr TypeSet kFloat32 = Only(DataType::kFloat);
constexpr TypeSet kReals = kFloat32 | Only(DataType::kDouble);
// Integers are computed as int64, which cannot hold all of uint64.
constexpr TypeSet kIntegers = Only(DataType::kInt8) | Only(DataType::kUint8) |
                              Only(DataType::kInt16) | Only(DataType::kUint16) |
                              Only(DataType::kInt32) | Only(DataType::kUint32) |
                              Only(DataType::kInt64);
constexpr TypeSet kBools = Only(DataType::kBool);
constexpr TypeSet kNumbers = kReals | kIntegers;
constexpr TypeSet kHalves = Only(DataType::kHalf) | Only(DataType::kBfloat16);
constexpr TypeSet kComplexes = Only(DataType::kComplex64) | Only(DataType::kComplex128);
constexpr TypeSet kQuint8 = TypeSet{1} << 12;
constexpr TypeSet kAllTypes =
    kNumbers | kBools | kHalves | kQuint8 | Only(DataType::kUint64) | kComplexes;

// These convert as TensorFlow's Cast does. Wide is float, double or int64_t.
template <typename Wide>
void LoadAs(const Tensor& tensor, int64_t first, int count, Wide* values);
template <typename Wide>
void StoreFrom(const Wide* values, int count, const Tensor& tensor, int64_t first);

// These throw unless the tensor holds integers.
void LoadIntegers(const Tensor& tensor, int64_t first, int count, int64_t* values);
int64_t IntAt(const Tensor& tensor, int64_t index);

// Calls action(T()) with the type of a tensor of doubles or of int64s.
template <typename Action>
void WithWideType(DataType type, const Action& action) {
  type == DataType::kDouble ? action(double()) : action(int64_t());
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_NUMBERS_H_

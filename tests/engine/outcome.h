// What two runs must agree on.

#ifndef GRAPHPRESS_TESTS_ENGINE_OUTCOME_H_
#define GRAPHPRESS_TESTS_ENGINE_OUTCOME_H_

#include <cmath>
#include <cstring>

#include "tools/graphdef/tensor.h"

namespace graphpress {

// The shape and bytes, but with all NaNs alike: CPUs differ in the sign of one that they make.
inline std::string Outcome(const Tensor& tensor) {
  std::string bytes(tensor.As<char>(), tensor.As<char>() + tensor.Bytes());
  for (size_t i = 0; tensor.type == DataType::kFloat && i < bytes.size(); i += sizeof(float)) {
    if (std::isnan(tensor.As<float>()[i / sizeof(float)]))
      std::memset(&bytes[i], -1, sizeof(float));
  }
  return TypeName(tensor.type) + ToString(tensor.shape) + bytes;
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TESTS_ENGINE_OUTCOME_H_

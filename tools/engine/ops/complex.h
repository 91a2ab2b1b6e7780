// Complex numbers, as the ops of other families need them.

#ifndef GRAPHPRESS_TOOLS_ENGINE_OPS_COMPLEX_H_
#define GRAPHPRESS_TOOLS_ENGINE_OPS_COMPLEX_H_

#include <complex>

#include "tools/engine/ops/translation.h"

namespace graphpress {

inline bool IsComplex(const Value* value) { return Only(value->tensor.type) & kComplexes; }

// WithWideType, for a tensor that may also be complex128.
template <typename Action>
void WithWideOrComplexType(DataType type, const Action& action) {
  type == DataType::kComplex128 ? action(std::complex<double>()) : WithWideType(type, action);
}

// The real and imaginary parts, along a new last axis.
Value* AsPairs(const Translation& t, Value* value);
Value* OfPairs(const Translation& t, Value* pairs);

// Whether an op that works value by value takes complex numbers.
bool HasComplexFunction(std::string_view op);
Value* ApplyComplexFunction(const Translation& t, std::string_view op);

// Translates a node that is linear in its first input, on the real and the imaginary parts.
Value* ApplyToParts(const Translation& t);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_COMPLEX_H_

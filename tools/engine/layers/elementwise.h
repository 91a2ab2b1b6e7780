// Layers that work value by value, on tensors of any type and shape.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_ELEMENTWISE_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_ELEMENTWISE_H_

#include "tools/engine/layers/layer.h"
#include "tools/engine/layers/numbers.h"

namespace graphpress {

// Computes `count` results. A function of one operand ignores `b`.
template <typename Wide>
using Loop = void (*)(const Wide* a, const Wide* b, int count, Wide* results);

// One of TensorFlow's ops. Floats use the loop over doubles if they have none of their own.
struct ElementwiseFunction {
  const char* op;
  int operands;
  Loop<float> floats;
  Loop<double> doubles;
  Loop<int64_t> integers;  // Bools too. It may throw.
  bool gives_bool = false;
  Loop<uint8_t> bools = nullptr;  // A faster loop for masks. Any byte but zero is true.

  TypeSet Types() const { return (doubles ? kReals : 0) | (integers ? kIntegers | kBools : 0); }
};

const std::vector<ElementwiseFunction>& ElementwiseFunctions();

std::unique_ptr<Layer> MakeElementwise(const ElementwiseFunction& function);
std::unique_ptr<Layer> MakeCurve(const Kernels& kernels, Function function);
std::unique_ptr<Layer> MakeLeakyRelu(float slope);
std::unique_ptr<Layer> MakeCast(DataType type);
// Its inputs are a condition, the values for true, and those for false. All three broadcast.
std::unique_ptr<Layer> MakeSelect();

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_ELEMENTWISE_H_

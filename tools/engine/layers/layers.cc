#include "tools/engine/layers/layers.h"

namespace graphpress {

const std::vector<LayerType>& LayerTypes() {
  static const std::vector<LayerType> types = {
      {"Int8Conv2D", MakeConvolution, 3, 3},
      {"Int8DepthwiseConv2D", MakeDepthwise, 3, 3},
      {"Int8MatMul", MakeMatMul, 3, 3},
      {"Int8RowMatMul", MakeMatMul, 3, 3},
      {"Int8Add", MakeAdd, 0, 0},
      {"Int8Mul", MakeMul, 0, 0},
      {"Int8MaxPool", MakeMaxPool, 0, 0},
      {"Int8AvgPool", MakeAvgPool, 0, 0},
      {"Int8Mean", MakeMean, 0, 0},
      {"Int8Concat", MakeConcat, 0, 0},
      {"Int8Pad", MakePad, 0, 0},
      {"Int8Reshape", MakeReshape, 1, 1},
      {"Int8Activation", MakeActivation, 3, 2},
      {"Int8Arithmetic", MakeArithmetic, 0, 0},
      {"Int8Softmax", MakeSoftmax, 0, 0},
      {"Int8LayerNorm", MakeLayerNorm, 1, 2},
      {"Int8BatchMatMul", MakeBatchMatMul, 0, 0},
      {"Int8Embedding", MakeEmbedding, 1, 2},
      {"Int8Transpose", MakeTranspose, 0, 0},
      {"Int8Slice", MakeSlice, 0, 0},
      {"Int8Tile", MakeTile, 0, 0},
      {"Int8DepthToSpace", MakeDepthToSpace, 0, 0},
      {"Int8ResizeNearest", MakeResizeNearest, 0, 0},
      {"Int8ResizeBilinear", MakeResizeBilinear, 0, 0},
      {"Int8Quantize", MakeQuantize, 2, 2},
      {"Int8Dequantize", MakeDequantize, 0, 0},
      {"Int8FindQuantization", MakeFindQuantization, 0, 0},
  };
  return types;
}

const LayerType& FindLayerType(std::string_view op) {
  for (const LayerType& type : LayerTypes()) {
    if (op == type.op) return type;
  }
  Fail("op '", op, "' is unknown to this release: upgrade graphpress");
}

}  // namespace graphpress

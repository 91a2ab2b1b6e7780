// _quantized_ops.so: the ops' names, inputs and attributes. docs/ops.md describes them.
//
// Released graphs depend on all of this. An op may gain attributes with defaults, and an attribute
// may gain values; nothing else may change.

#include <cstdio>
#include <memory>
#include <vector>

#include "tensorflow/c/ops.h"
#include "tensorflow/c/tf_status.h"

namespace {

using Specs = std::vector<const char*>;
using ShapeFunction = void (*)(TF_ShapeInferenceContext*, TF_Status*);
using ShapeHandle = std::unique_ptr<TF_ShapeHandle, decltype(&TF_DeleteShapeHandle)>;

Specs operator+(Specs a, const Specs& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

// The C API shows a shape function no attributes, so opset/ops.py and quantize_graph supply the
// shapes that depend on them.
constexpr ShapeFunction kUnknownShape = TF_ShapeInferenceContextSetUnknownShape;

void ShapeOfFirstInput(TF_ShapeInferenceContext* context, TF_Status* status) {
  const ShapeHandle shape(TF_NewShapeHandle(), TF_DeleteShapeHandle);
  TF_ShapeInferenceContextGetInput(context, 0, shape.get(), status);
  if (TF_GetCode(status) == TF_OK)
    TF_ShapeInferenceContextSetOutput(context, 0, shape.get(), status);
}

void Define(const char* name, const Specs& inputs, const char* output, const Specs& attributes,
            ShapeFunction shape_function = kUnknownShape) {
  TF_OpDefinitionBuilder* builder = TF_NewOpDefinitionBuilder(name);
  for (const char* input : inputs) TF_OpDefinitionBuilderAddInput(builder, input);
  if (output) TF_OpDefinitionBuilderAddOutput(builder, output);
  for (const char* attribute : attributes) TF_OpDefinitionBuilderAddAttr(builder, attribute);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, shape_function);
  TF_Status* status = TF_NewStatus();
  TF_RegisterOpDefinition(builder, status);
  if (TF_GetCode(status) != TF_OK) std::fprintf(stderr, "%s: %s\n", name, TF_Message(status));
  TF_DeleteStatus(status);
}

bool DefineOps() {
  const Specs input = {"input: uint8", "input_quantization: float"};
  const Specs rescaled_input = input + Specs{"output_quantization: float"};
  const Specs out_type = {"out_type: {uint8, float} = DT_UINT8"};
  const Specs clips = {"clips: bool = false", "caps: list(float) = []",
                       "usual_codes: list(int) = []", "unusual_share: float = 0"};
  const Specs bounds = {"input_lows: list(float) = []", "input_highs: list(float) = []"};
  const Specs activation = {"activation: {'NONE', 'RELU', 'RELU6'} = 'NONE'"};
  const Specs window = {"strides: list(int)", "padding: {'SAME', 'VALID', 'EXPLICIT'}",
                        "explicit_paddings: list(int) = []"};
  const Specs filter_window = window + Specs{"dilations: list(int) = [1, 1, 1, 1]"};
  const Specs pool_window = Specs{"ksize: list(int)"} + window;
  const char* result = "output: out_type";
  const char* codes = "output: uint8";

  const Specs any_activation = {
      "activation: {'NONE', 'RELU', 'RELU6', 'PRELU', 'SIGMOID', 'TANH', 'SWISH', 'HARD_SIGMOID', "
      "'HARD_SWISH', 'GELU', 'GELU_TANH'} = 'NONE'"};
  const Specs curve = {"slopes: list(float) = []", "gains: list(float) = []"};
  const Specs weights = {"filter: int8", "filter_scales: float", "bias: float",
                         "residual: residuals * uint8", "residual_quantization: residuals * float"};
  const Specs weighted_inputs = rescaled_input + weights;
  const Specs weighted = Specs{"residuals: int >= 0"} + any_activation + out_type + curve + clips;
  Define("Int8Conv2D", weighted_inputs, result,
         filter_window + Specs{"groups: int = 1"} + weighted);
  Define("Int8DepthwiseConv2D", weighted_inputs, result, filter_window + weighted);
  Define("Int8MatMul", weighted_inputs, result, weighted);
  const Specs quantizations = {"input_quantization: float", "output_quantization: float"};
  Define("Int8RowMatMul", Specs{"input: float"} + quantizations + weights, result,
         weighted +
             Specs{"input_multipliers: list(float) = []", "input_offsets: list(float) = []"} +
             bounds);
  Define("Int8Embedding", {"ids: Tids", "table: int8", "row_scales: float"}, "output: float",
         {"Tids: {int32, int64}"});

  const Specs either_type = {"T: {uint8, float}"};
  Define("Int8Activation",
         Specs{"input: T"} + quantizations + Specs{"multiplier: float", "offset: float"}, result,
         either_type + any_activation + out_type + curve + clips + bounds, ShapeOfFirstInput);
  for (const char* name : {"Int8Add", "Int8Mul"}) {
    Define(name,
           {"a: uint8", "a_quantization: float", "b: uint8", "b_quantization: float",
            "output_quantization: float"},
           result, activation + out_type + clips);
  }
  Define("Int8MaxPool", {"input: uint8"}, codes, pool_window);
  Define("Int8AvgPool", rescaled_input, result, pool_window + out_type + clips);
  Define("Int8Mean", rescaled_input, result,
         Specs{"axes: list(int)", "keep_dims: bool = false"} + out_type + clips);
  Define("Int8Concat",
         {"inputs: N * uint8", "input_quantizations: N * float", "output_quantization: float"},
         result, Specs{"N: int >= 1", "axis: int"} + out_type + clips);
  Define("Int8Pad", input, codes, {"paddings: list(int)"});
  Define("Int8Reshape", {"input: T", "shape: int32"}, "output: T",
         {"T: {uint8, float} = DT_UINT8", "kept_axes: int = 0"});
  const auto define_move = [&](const char* name, const Specs& attributes) {
    Define(name, {"input: T"}, "output: T", attributes + either_type);
  };
  define_move("Int8Transpose", {"perm: list(int)"});
  define_move("Int8Slice", {"begin: list(int)", "end: list(int)", "strides: list(int)"});
  define_move("Int8Tile", {"multiples: list(int)"});
  define_move("Int8DepthToSpace", {"block_size: int"});
  const Specs sampling = {"size: list(int)", "relative: bool", "align_corners: bool",
                          "half_pixel_centers: bool"};
  define_move("Int8ResizeNearest", sampling);
  Define("Int8ResizeBilinear", rescaled_input, result, sampling + out_type + clips);

  const char* floats = "output: float";
  Define("Int8Arithmetic", {"a: float", "b: float"}, floats,
         {"operation: {'ADD', 'SUB', 'MUL', 'DIV'}"});
  Define("Int8BatchMatMul", {"a: float", "b: float"}, floats,
         {"adj_x: bool", "adj_y: bool", "scale: float"});
  Define("Int8Softmax", {"input: float"}, floats, {}, ShapeOfFirstInput);
  Define("Int8LayerNorm", {"input: float", "gamma: float", "beta: float"}, floats,
         {"epsilon: float"}, ShapeOfFirstInput);

  Define("Int8Quantize",
         {"input: float", "output_quantization: float", "multiplier: float", "offset: float"},
         codes, activation + clips + bounds, ShapeOfFirstInput);
  Define("Int8Dequantize", input, "output: float", {}, ShapeOfFirstInput);
  Define("Int8FindQuantization", {"input: float"}, "quantization: float",
         {"per_sample: bool = false"});

  Define(
      "Int8Region", {"inputs: input_types"}, "outputs: output_types",
      {"format_version: int", "graph: string", "input_names: list(string)",
       "output_names: list(string)", "input_types: list(type) >= 0", "output_types: list(type)"});

  // It does nothing. Our SavedModels start with it, so that TensorFlow's refusal names the cure.
  Define("ImportGraphpressAndCallLoadOpsFirst", {}, nullptr, {});
  return true;
}

const bool kDefined = DefineOps();

}  // namespace

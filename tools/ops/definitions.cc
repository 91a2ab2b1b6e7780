// _quantized_ops.so: registers the ops of the table in py/graphpress/opset/int8.py.

#include <cstdio>
#include <memory>
#include <vector>

#include "tensorflow/c/ops.h"
#include "tensorflow/c/tf_status.h"

namespace {

using Specs = std::vector<const char*>;
using ShapeFunction = void (*)(TF_ShapeInferenceContext*, TF_Status*);
using ShapeHandle = std::unique_ptr<TF_ShapeHandle, decltype(&TF_DeleteShapeHandle)>;

// The C API shows a shape function no attributes, so opset/shapes.py infers the shapes that depend
// on them.
constexpr ShapeFunction kUnknownShape = TF_ShapeInferenceContextSetUnknownShape;

void ShapeOfFirstInput(TF_ShapeInferenceContext* context, TF_Status* status) {
  const ShapeHandle shape(TF_NewShapeHandle(), TF_DeleteShapeHandle);
  TF_ShapeInferenceContextGetInput(context, 0, shape.get(), status);
  if (TF_GetCode(status) == TF_OK)
    TF_ShapeInferenceContextSetOutput(context, 0, shape.get(), status);
}

void Define(const char* name, const Specs& inputs, const Specs& outputs, const Specs& attributes,
            ShapeFunction shape_function) {
  TF_OpDefinitionBuilder* builder = TF_NewOpDefinitionBuilder(name);
  for (const char* input : inputs) TF_OpDefinitionBuilderAddInput(builder, input);
  for (const char* output : outputs) TF_OpDefinitionBuilderAddOutput(builder, output);
  for (const char* attribute : attributes) TF_OpDefinitionBuilderAddAttr(builder, attribute);
  TF_OpDefinitionBuilderSetShapeInferenceFunction(builder, shape_function);
  TF_Status* status = TF_NewStatus();
  TF_RegisterOpDefinition(builder, status);
  if (TF_GetCode(status) != TF_OK) std::fprintf(stderr, "%s: %s\n", name, TF_Message(status));
  TF_DeleteStatus(status);
}

bool DefineOps() {
#include "tools/ops/op_table.inc"
  return true;
}

const bool kDefined = DefineOps();

}  // namespace

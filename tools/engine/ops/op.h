// The op table: all that the engine knows about each op.

#ifndef GRAPHPRESS_TOOLS_ENGINE_OPS_OP_H_
#define GRAPHPRESS_TOOLS_ENGINE_OPS_OP_H_

#include <initializer_list>
#include <map>
#include <vector>

#include "tools/engine/layers/layer.h"
#include "tools/engine/layers/numbers.h"

namespace graphpress {

struct Value;
using Values = std::vector<Value*>;
struct Translation;
struct Invocation;

enum class OpKind {
  kLayers,     // `translate` turns it into layers, once its inputs' shapes are known.
  kShape,      // The same, but its result follows from those shapes alone.
  kPacked,     // One of our 8-bit ops. Its one layer is made as the graph loads.
  kImmediate,  // `invoke` runs it between schedules. Lists and variables are such ops.
  // The importer and the interpreter deal with the rest themselves.
  kConst,
  kPlaceholder,
  kIdentity,
  kCall,
  kRegion,
  kIf,
  kWhile,
  kSwitch,
  kMerge,
  kUpdate,    // It reads a variable, applies the op that `detail` names, and assigns the result.
  kLoopPart,  // Of a loop in TensorFlow 1's form.
};

// Why a node runs if no output needs it. Nodes with an effect keep their order.
enum class Effect { kNone, kReadsState, kChecks, kWritesState };

struct Op {
  // Returns the node's outputs, or as many of the first as it can give.
  using Translate = Values (*)(const Translation&);
  using Invoke = void (*)(Invocation&);

  Op(const char* name, Translate translate) : name(name), translate(translate) {}
  Op(const char* name, Invoke invoke) : name(name), kind(OpKind::kImmediate), invoke(invoke) {}
  Op(const char* name, OpKind kind) : name(name), kind(kind) {}

  // For the attribute T. An op that has float32 also gets halves, through casts.
  Op& On(TypeSet set) { return types = set, *this; }
  // The inputs whose values `translate` reads. -1 is the last.
  Op& Reading(std::initializer_list<int> inputs) {
    for (const int input : inputs) known_inputs |= 1u << (input & 31);
    return *this;
  }
  // A function's body names outputs, so an op with several names lists them, with spaces between.
  Op& Giving(const char* names) { return output_names = names, *this; }
  // Each of those names stands for as many tensors as this attribute says.
  Op& EachCounted(const char* attribute) { return output_count = attribute, *this; }
  Op& With(Effect kind) { return effect = kind, *this; }
  Op& As(OpKind other) { return kind = other, *this; }

  bool Reads(size_t input, size_t count) const {
    return (input < 31 && known_inputs >> input & 1) || (input + 1 == count && known_inputs >> 31);
  }

  int TensorsPerName(const Node& node) const;

  const char* name;
  OpKind kind = OpKind::kLayers;
  Translate translate = nullptr;
  Invoke invoke = nullptr;
  TypeSet types = kAllTypes;
  uint32_t known_inputs = 0;
  const char* output_names = nullptr;
  const char* output_count = nullptr;
  Effect effect = Effect::kNone;
  // Optional. Says which attribute the engine cannot take, or returns null.
  const char* (*obstacle)(const Node& node) = nullptr;
  const void* detail = nullptr;  // For a translator that serves several ops.
};

using Ops = std::vector<Op>;

const std::map<std::string_view, Op>& OpTable();
const Op* FindOp(std::string_view name);  // Null if the engine lacks it.
// Why the engine cannot run this node of an op that it has, or null.
const char* Obstacle(const Op& op, const Node& node);
// True for a node on float16 or bfloat16 whose op has only float32.
bool ComputesHalvesAsFloats(const Op& op, const Node& node);

// One file has each of these.
Ops ArithmeticOps();
Ops ColorOps();
Ops ComplexOps();
Ops CtcOps();
Ops FilterOps();
Ops IndexingOps();
Ops LinearAlgebraOps();
Ops ListOps();
Ops MovingOps();
Ops ProductOps();
Ops ReductionOps();
Ops ResizingOps();
Ops ShapeOps();
Ops SlicingOps();
Ops SpectrumOps();
Ops VariableOps();
Ops WarpingOps();

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_OP_H_

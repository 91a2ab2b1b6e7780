// Collects the layers of a whole graph, for inputs of known shapes.
//
// Since every shape is known, shape arithmetic is arithmetic on constants. That runs at once, and
// leaves no layer.

#ifndef GRAPHPRESS_TOOLS_RUNTIME_BUILDER_H_
#define GRAPHPRESS_TOOLS_RUNTIME_BUILDER_H_

#include <deque>
#include <list>

#include "tools/engine/denormals.h"
#include "tools/engine/network.h"

namespace graphpress {

struct Value;
using Values = std::vector<Value*>;
struct Finishing;

struct Operation {
  std::string name, op;
  std::unique_ptr<Layer> layer;
  Values inputs;
  Value* output;
  Finishing* finishing = nullptr;  // The layer's own, if it can take in what follows it.
  Shape zero_paddings;             // If it is a Pad.
};

struct Value {
  // Only a constant has data. Until Builder::Own, that may lie unaligned in the GraphDef.
  Tensor tensor;
  bool is_constant = false;
  Buffer storage;
  Operation* producer = nullptr;
  bool is_read = false;  // By an operation so far.
  int open_readers = 0;  // The graph's edges from it whose nodes are not yet translated.
};

class Builder {
 public:
  Value* AddFeed(DataType type, const Shape& shape);
  Value* AddConstant(const Tensor& view);
  // Its data is for the caller to write.
  Value* NewConstant(DataType type, const Shape& shape);

  // If all inputs are constants, so is the result.
  Value* Add(const Node& node, std::unique_ptr<Layer> layer, const Values& inputs);
  // Leaves even constants to be computed in each run.
  Value* AddToRun(const Node& node, std::unique_ptr<Layer> layer, const Values& inputs);
  void MoveToEnd(const Operation& operation);

  // Drops the layers that the fetches do not need. These must be distinct results of layers.
  Network Finish(const Values& fetches);

 private:
  Value* NewValue(const Tensor& tensor, bool is_constant);
  static void Own(Value& constant);

  const MemoryLimit limit_;
  const DenormalsAsZero mode_;
  uint64_t made_bytes_ = 0;  // Of the constants that are not in the file as they are.
  std::deque<Value> values_;
  Values feeds_;
  std::list<Operation> operations_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_RUNTIME_BUILDER_H_

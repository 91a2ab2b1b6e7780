// Collects the layers of a network, for inputs of known shapes.
//
// Since every shape is known, shape arithmetic is arithmetic on constants. That runs at once, and
// leaves no layer.

#ifndef GRAPHPRESS_TOOLS_ENGINE_OPS_BUILDER_H_
#define GRAPHPRESS_TOOLS_ENGINE_OPS_BUILDER_H_

#include <deque>
#include <list>

#include "tools/engine/ops/op.h"
#include "tools/engine/schedule/network.h"

namespace graphpress {

struct FusedOps;

struct Operation {
  const Node* node;
  std::shared_ptr<const Layer> layer;
  Values inputs;
  Value* output;
  FusedOps* fused_ops = nullptr;  // The layer's own, if it can take in what follows it.
  Shape zero_paddings;            // If it is a Pad.
  bool is_sigmoid = false;
};

struct Value {
  // A constant's tensor, with its data.
  const Tensor& Load();

  Tensor tensor;
  SharedConstant constant;  // It may have another shape of the same size.
  Operation* producer = nullptr;
  bool is_read = false;  // By an operation so far.
  int open_readers = 0;  // The graph's edges from it whose nodes are not yet translated.
  int fusions = 0;       // How many readers its layer has taken in.
  int id = -1;           // In the network.
};

class Builder {
 public:
  // `made_bytes` adds up the constants that are computed.
  Builder(int threads, uint64_t& made_bytes) : threads_(threads), made_bytes_(made_bytes) {}

  Value* AddFeed(DataType type, const Shape& shape);
  Value* AddConstant(SharedConstant constant);
  // Its data is for the caller to write.
  Value* NewConstant(DataType type, const Shape& shape);

  // If all inputs are constants, so is the result. The node must outlive the network.
  Value* Add(const Node& node, std::shared_ptr<const Layer> layer, const Values& inputs);
  // Leaves even constants to be computed in each run.
  Value* AddToRun(const Node& node, std::shared_ptr<const Layer> layer, const Values& inputs);
  void MoveToEnd(const Operation& operation);

  // Drops the layers that the fetches do not need. These must be distinct results of layers.
  Network Finish(const Values& fetches);

 private:
  Value* NewValue(DataType type, const Shape& shape);

  int threads_;
  uint64_t& made_bytes_;
  std::deque<Value> values_;
  Values feeds_;
  std::list<Operation> operations_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_BUILDER_H_

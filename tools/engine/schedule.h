// A network prepared for one set of input shapes and one thread count.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_H_

#include <functional>
#include <optional>
#include <vector>

#include "tools/engine/batch_slicing.h"
#include "tools/engine/network.h"

namespace graphpress {

struct LayerRun {
  const char* name;
  const char* op;
  int64_t nanoseconds;
  int64_t output_bytes;
  int64_t multiply_adds;
};

struct Call {
  const std::vector<Tensor>& feeds;
  // Returns memory for a fetch of this type and shape.
  std::function<void*(int fetch, const Tensor& tensor)> allocate;
  int threads = 1;
  std::function<void(const LayerRun&)> observe =
      nullptr;  // Optional; told of each layer afterwards.
};

// It owns the memory between layers, so it serves one call at a time.
class Schedule {
 public:
  Schedule(const Network& network, const Call& call);

  bool Suits(const Call& call) const;
  void Run(const Call& call);

 private:
  // Prepares the first `count` operations, for tensors of these shapes.
  void PrepareSteps(std::vector<Tensor>& tensors, size_t count, int threads);
  void FindWhereOutliersMayArise();
  void SliceBatch(int threads);
  void PlaceTensors();
  void RunSteps(size_t first, size_t end, const Call& call);

  const Network& network_;
  std::vector<Tensor> tensors_;
  std::vector<Step> steps_;
  std::vector<LayerRun> runs_;
  std::optional<BatchSlicing> slicing_;
  std::vector<Tensor> slice_tensors_;  // What the sliced operations read and write.
  std::vector<int> windows_;           // Those of them that move along a whole tensor.
  Buffer arena_, scratch_;
  Workers workers_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_H_

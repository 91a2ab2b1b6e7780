// A network prepared for one set of input shapes and one thread count.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_H_

#include <functional>
#include <vector>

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
  std::function<void(const LayerRun&)> observe = nullptr;  // Optional; told of each layer.
};

// It owns the memory between layers, so it serves one call at a time.
class Schedule {
 public:
  Schedule(const Network& network, const Call& call);

  bool Suits(const Call& call) const;
  void Run(const Call& call);

 private:
  void PlaceTensors();
  bool IsFetched(int id) const;
  void RunStep(size_t index, const Call& call);

  const Network& network_;
  std::vector<Tensor> tensors_;
  std::vector<Step> steps_;
  Buffer arena_, scratch_;
  Workers workers_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_H_

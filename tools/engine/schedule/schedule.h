// A network with each layer's algorithm and each tensor's place, for one thread count.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_SCHEDULE_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_SCHEDULE_H_

#include <functional>
#include <map>
#include <optional>
#include <vector>

#include "tools/engine/schedule/batch_slicing.h"
#include "tools/engine/schedule/fused_chain.h"
#include "tools/engine/schedule/network.h"

namespace graphpress {

struct LayerRun {
  const char* name;
  const char* op;
  int64_t nanoseconds;
  int64_t output_bytes;
  int64_t multiply_adds;
};

// Returns memory for a fetch of this type and shape.
using Allocate = std::function<void*(int fetch, const Tensor& tensor)>;
using Observe = std::function<void(const LayerRun&)>;

// It serves one call at a time.
class Schedule {
 public:
  Schedule(Network network, const Inputs& feeds, int threads);
  Schedule(const Schedule&) = delete;

  bool Suits(const Inputs& feeds, int threads) const;
  size_t workspace_bytes() const { return workspace_bytes_; }

  // The feed that a fetch is an update of, or -1. Both may then be given the same memory.
  int UpdatedFeed(int fetch) const { return updated_feeds_[fetch]; }

  // Nothing stays in the workspace between runs, so schedules can take turns with one.
  // `observe` is optional, and is told of each layer afterwards. Chains then run layer by layer.
  void Run(const Inputs& feeds, const Allocate& allocate, uint8_t* workspace,
           const Observe& observe);

 private:
  // A place within a fetch.
  struct Host {
    int id;
    size_t offset;
  };

  // Prepares the first `count` operations, for tensors of these shapes.
  void PrepareLayers(std::vector<Tensor>& tensors, size_t count);
  void FindWhereOutliersMayArise();
  void SliceBatch();
  void FollowUpdates(const std::vector<int>& producers, const std::vector<int>& last_uses);
  void FollowCopies(const std::vector<int>& producers, const std::vector<int>& last_uses);
  // Returns the arena's size.
  size_t PlaceTensors();
  void MoveTo(uint8_t* workspace);
  void RunLayers(size_t first, size_t end, bool is_timed);

  Network network_;
  std::vector<Tensor> tensors_;
  std::vector<bool> is_overread_;  // Such a tensor lies in the arena, even if it is fed or fetched.
  std::vector<Execution> executions_;
  std::vector<std::unique_ptr<FusedChain>> chains_;  // By their first operation; mostly null.
  std::vector<LayerRun> runs_;
  std::optional<BatchSlicing> slicing_;
  std::vector<Tensor> slice_tensors_;  // What the sliced operations read and write.
  std::vector<int> windows_;           // Those of them that move along a whole tensor.
  std::vector<std::pair<Tensor*, size_t>> offsets_;  // In the workspace. The scratch comes last.
  std::vector<int> updated_feeds_;                   // By fetch.
  std::map<int, Host> hosts_;  // For the tensors that are updated or copied into a fetch.
  size_t arena_bytes_, workspace_bytes_;
  uint8_t* workspace_ = nullptr;
  Workers workers_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_SCHEDULE_H_

// Runs a depthwise convolution and its neighbours in one pass over each band of an image's rows.
//
// The tensors between them then stay in one core's caches, and the chain needs only one barrier.
// In exchange, the rows that two bands share are computed twice.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_FUSED_CHAIN_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_FUSED_CHAIN_H_

#include <atomic>
#include <deque>
#include <vector>

#include "tools/engine/layers/layer.h"

namespace graphpress {

// A layer of a chain, with its whole tensors. Each but the first reads the one before.
struct ChainLink {
  SlidingFilter filter;
  Inputs inputs;
  Tensor* output;
  Tensor* row_sums = nullptr;  // Only the last link may give them.
};

struct RowRange {
  int count() const { return end - first; }

  int first, end;
};

// For one of `bands`: the rows of the first link's input, and then of each link's output.
std::vector<RowRange> RowsOfBand(const std::vector<ChainLink>& links, int band, int bands);

class FusedChain {
 public:
  FusedChain(std::vector<ChainLink> links, int bands);
  FusedChain(const FusedChain&) = delete;

  size_t length() const { return links_.size(); }
  size_t scratch_bytes() const { return band_bytes_[0] + band_bytes_[1] + layer_scratch_bytes_; }

  // Returns false for a sample that is, or may be, an outlier. The layers must then run one by one.
  bool Run(const Workers& workers);

 private:
  // One link's work in one band.
  struct Step {
    RowRange input_rows, output_rows;
    int end_of_own_rows;  // The next band computes the rest too.
    Tensor input, residual, output, row_sums;
    Execution execution;
  };

  void Prepare(const ChainLink& link, Step& step);
  void RunBand(int band, uint8_t* scratch);

  std::vector<ChainLink> links_;
  int bands_;
  std::deque<Step> steps_;  // [bands][links]. Executions point to their tensors.
  std::vector<std::atomic<int>> unusual_codes_;  // By link.
  size_t band_bytes_[2] = {};                    // The links write two buffers in turn.
  size_t layer_scratch_bytes_ = 0;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_FUSED_CHAIN_H_

// Scans of tensors: for their range, and for values outside the calibrated one.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_RANGES_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_RANGES_H_

#include "tools/engine/layers/operands.h"

namespace graphpress {

// As Kernels::find_range, with all threads.
Range FindRange(const Kernels& kernels, const Workers& workers, const float* values, int64_t count);

// The attributes `input_lows` and `input_highs`. Without them, every finite value is within bounds.
class InputBounds {
 public:
  explicit InputBounds(const LayerSource& source);

  const ChannelValues& lows() const { return lows_; }
  const ChannelValues& highs() const { return highs_; }
  void Check(const Shape& shape) const;
  // The values are whole rows of channels.
  bool Hold(const Workers& workers, const float* values, int64_t count) const;
  // Names the input, its first value that is out of bounds, and those bounds.
  std::string Violation(const float* values, int64_t count) const;

 private:
  const Kernels& kernels_;
  std::string input_name_;
  ChannelValues lows_, highs_;
  Table<float> repeated_lows_, repeated_highs_;  // For the kernel, which takes one for each value.
};

// The attributes `usual_codes` and `unusual_share`. A sample may have been clipped if more than
// that share of its codes lie outside the usual ones.
class UsualCodes {
 public:
  explicit UsualCodes(const LayerSource& source);

  bool AreAll() const { return low_ == 0 && high_ == 255; }
  // The samples that have too many others, in any order.
  std::vector<int64_t> FindUnusual(const Workers& workers, const Tensor& codes) const;

  // Counts the others among places [first, end) of a sample. `codes` starts at `first`. The counts
  // of all its pieces add up to the sample's.
  int CountOthers(const uint8_t* codes, int64_t first, int64_t end, int64_t sample_length) const;
  bool AreTooMany(int others, int64_t sample_length) const;

 private:
  const Kernels& kernels_;
  float unusual_share_;
  uint8_t low_ = 0, high_ = 255;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_RANGES_H_

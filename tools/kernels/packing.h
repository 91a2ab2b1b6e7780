// Lays weights out as a kernel's tile asks. Done once, when a layer is loaded.

#ifndef GRAPHPRESS_TOOLS_KERNELS_PACKING_H_
#define GRAPHPRESS_TOOLS_KERNELS_PACKING_H_

#include <vector>

#include "tools/kernels/buffer.h"
#include "tools/kernels/kernels.h"

namespace graphpress {

// A convolution's filter as panels, one after another in memory.
//
// The GEMM's depth is the filter's rows. Each is padded to an even length, which keeps together the
// pairs of weights that quantize_graph has chosen scales for. For kernels that read windows in
// place, it is padded to whole steps.
class PackedFilter {
 public:
  struct PlacedPanel {
    Panel panel;
    int group;
    int first_channel;
    Table<SquaredNorms> safe;
    Buffer extra_weights;
    std::vector<int32_t> extra_step_ids;
    std::vector<uint8_t> runs;
  };

  // `weights` is [rows][row_length][outputs]. `order` is null, or as for Kernels::reorder_rows.
  PackedFilter(const int8_t* weights, int rows, int row_length, int outputs, int groups,
               const Kernels& kernels, WeightFormat format, const uint8_t* order = nullptr);

  WeightFormat format() const { return format_; }
  const std::vector<PlacedPanel>& panels() const { return panels_; }
  int row_pitch() const { return row_pitch_; }
  int steps() const { return steps_; }
  int64_t bytes() const { return bytes_; }
  // For sums in int16: the most that two neighbouring weights make of inputs between 0 and 1.
  int largest_pair() const { return largest_pair_; }
  // For Kernels::sort_rows, or 0 if it does not serve this filter.
  uint16_t safe_squared_norm() const { return safe_squared_norm_; }

  // Gives back one panel's weights, as [steps * kStepBytes][channels rounded up to lanes].
  std::vector<int16_t> Unpack(const Panel& panel) const;

 private:
  WeightFormat format_;
  int lanes_, lane_depth_, row_pitch_, steps_, largest_pair_ = 1;
  uint16_t safe_squared_norm_ = 0;
  int64_t bytes_;
  Buffer weights_;
  std::vector<PlacedPanel> panels_;
};

// A 3x3 filter of one group, transformed for WinogradTask. Its panels are the PackedFilter's.
class WinogradFilter {
 public:
  // The largest sum that it gives exactly.
  static constexpr int64_t kLargestSum = (1 << 25) - 1;

  WinogradFilter(const PackedFilter& filter, int inputs, const Kernels& kernels);

  int steps() const { return steps_; }
  const int16_t* PanelWeights(int first_channel) const;
  const uint32_t* ColumnTerms(int first_channel) const;  // As in a WinogradTask.

 private:
  int steps_;
  Buffer weights_;
  Table<uint32_t> column_terms_;
};

// Lays [rows][columns][channels] out as DepthwiseTask's weights.
Table<int32_t> PackDepthwise(const int8_t* weights, int rows, int columns, int channels,
                             int taps_per_lane);

// Lays [taps][group_size][channels] out as [taps][turns][4 sums][steps of the channels], for
// simd/narrow_groups.h. The result is empty if the kernels cannot take this filter.
Table<int32_t> PackNarrowGroups(const int8_t* weights, int taps, int group_size, int channels,
                                const Kernels& kernels);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_PACKING_H_

// What a filter needs for products that pair their steps. See paired_kernels.h.

#ifndef GRAPHPRESS_TOOLS_KERNELS_PAIRING_H_
#define GRAPHPRESS_TOOLS_KERNELS_PAIRING_H_

#include "tools/kernels/packing.h"
#include "tools/kernels/paired_kernels.h"

namespace graphpress {

// An order for Kernels::reorder_rows, which pairs the inputs whose weights span the least. Those
// get the widest windows, and gains tend to leave them the smallest codes. `weights` is
// [inputs][outputs].
Table<uint8_t> PairingOrder(const int8_t* weights, int inputs, int outputs);

class PairedFilter {
 public:
  // For panels of one group. The windows lie around `zero_point`, but any input is exact.
  PairedFilter(const PackedFilter& filter, int lanes, uint8_t zero_point);

  int steps() const { return steps_; }
  InputWindows windows() const { return {lows_.data(), highs_.data(), shifts_.data()}; }
  // Each output channel's sums start from these.
  const uint32_t* column_terms() const { return column_terms_.data(); }

 private:
  int steps_;
  Table<uint8_t> lows_, highs_, shifts_;
  Table<uint32_t> column_terms_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_PAIRING_H_

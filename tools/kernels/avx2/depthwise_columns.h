// Cuts a 3x3 depthwise task into columns one vector wide, for kernels that round in registers.
//
// Unpacking gives four vectors, of which vector i holds the i-th four channels of each 128
// bits, and packing the results restores the order. So the constants are put in that order, once
// for all columns with the same channels.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_DEPTHWISE_COLUMNS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_DEPTHWISE_COLUMNS_H_

#include "tools/kernels/simd/depthwise.h"

namespace graphpress {
namespace {

template <typename Isa>
struct ColumnEpilogue {
  using Int = typename Isa::Int;

  // Returns whether any sum starts from other than zero.
  GRAPHPRESS_INLINE bool Unpack(const Epilogue& epilogue, ptrdiff_t channel) {
    Isa::LoadUnpacked(epilogue.initial_sums + channel, initial_sums);
    Isa::LoadUnpacked(epilogue.multipliers + channel, multipliers);
    Isa::LoadUnpacked(epilogue.offsets + channel, offsets);
    low = Isa::SplatCode(epilogue.low_code), high = Isa::SplatCode(epilogue.high_code);
    return !Isa::IsZero(initial_sums[0] | initial_sums[1] | initial_sums[2] | initial_sums[3]);
  }

  Int initial_sums[4], multipliers[4], offsets[4];
  Int low, high;
};

// `Kernel` has Constants, which extend a ColumnEpilogue, UnpackWeights and RunColumns.
template <typename Isa, typename Kernel>
void RunDepthwiseColumns(const DepthwiseTask& task) {
  constexpr int kWidth = sizeof(typename Isa::Int);
  // With gaps between the pixels, a vector cannot span two.
  const bool suits = task.filter_rows == 3 && task.filter_columns == 3 && task.row_dilation == 1 &&
                     task.row_stride <= 2 && (!task.pixel_gap || task.channels >= kWidth) &&
                     RoundsPlainly(task.epilogue) && !task.epilogue.residual;
  if (!suits) return SimdDepthwise<Isa>::Run(task);
  const ptrdiff_t channels = task.channels;
  // From one column to the next with the same channels.
  const ptrdiff_t period = task.pixel_gap ? channels : CommonMultiple(task.channels, kWidth);
  for (ptrdiff_t next = 0; next < period && next < task.row_length; next += kWidth) {
    const ptrdiff_t first = next + kWidth > period ? period - kWidth : next;
    typename Kernel::Constants constants;
    const bool has_initial_sums = constants.Unpack(task.epilogue, first % channels);
    Kernel::UnpackWeights(task, first % channels, constants);
    static constexpr decltype(&Kernel::template RunColumns<1, false>) kCases[2][2] = {
        {Kernel::template RunColumns<1, false>, Kernel::template RunColumns<1, true>},
        {Kernel::template RunColumns<2, false>, Kernel::template RunColumns<2, true>}};
    kCases[task.row_stride - 1][has_initial_sums](task, &constants, first, period);
  }
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_DEPTHWISE_COLUMNS_H_

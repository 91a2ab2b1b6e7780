#include "tools/engine/layers/row_quantizer.h"

#include <cmath>

namespace graphpress {

RowQuantizer::RowQuantizer(const LayerSource& source, int length)
    : kernels_(source.kernels),
      length_(length),
      multipliers_(length + kOverreadBytes),
      offsets_(multipliers_.size()) {
  const ChannelValues multipliers(source.node, "input_multipliers", 1);
  const ChannelValues offsets(source.node, "input_offsets", 0);
  multipliers.Check({length});
  offsets.Check({length});
  for (int i = 0; i < length; ++i) multipliers_[i] = multipliers[i], offsets_[i] = offsets[i];
}

float RowQuantizer::operator()(const float* row, uint8_t zero_point, uint8_t* codes,
                               float* scratch) const {
  kernels_.quantize(row, multipliers_.data(), offsets_.data(), length_,
                    {scratch, true, -INFINITY, INFINITY});
  const Range range = kernels_.find_range(scratch, length_);
  if (std::isnan(range.high)) {  // The row's results are then NaN, whatever its codes.
    std::fill_n(codes, length_, zero_point);
    return NAN;
  }
  const float scale = std::max({zero_point < 255 ? range.high / (255 - zero_point) : 0,
                                zero_point > 0 ? -range.low / zero_point : 0, kSmallestScale});
  kernels_.quantize_evenly(scratch, 1 / scale, zero_point, length_, {codes, false, 0, 255});
  return scale;
}

}  // namespace graphpress

#include "tools/engine/layers/row_quantizer.h"

namespace graphpress {

RowQuantizer::RowQuantizer(const LayerSource& source, int length, Table<uint8_t> order)
    : kernels_(source.kernels),
      length_(length),
      multipliers_(length + kOverreadBytes),
      offsets_(multipliers_.size()),
      order_(std::move(order)) {
  const ChannelValues multipliers(source.node, "input_multipliers", 1);
  const ChannelValues offsets(source.node, "input_offsets", 0);
  multipliers.Check({length});
  offsets.Check({length});
  for (int i = 0; i < length; ++i) multipliers_[i] = multipliers[i], offsets_[i] = offsets[i];
}

void RowQuantizer::operator()(const float* input, int rows, uint8_t zero_point, uint8_t* codes,
                              ptrdiff_t stride, float* scales, float* scratch, const float* gate,
                              ptrdiff_t gate_stride) const {
  kernels_.quantize_rows({input, rows, length_, multipliers_.data(), offsets_.data(), zero_point,
                          kSmallestScale, codes, stride, scales, scratch, gate, gate_stride});
  if (!order_.empty()) kernels_.reorder_rows(order_.data(), length_, rows, codes, stride);
}

}  // namespace graphpress

// Gives each row of floats a scale of its own, as a transformer's tokens need.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_ROW_QUANTIZER_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_ROW_QUANTIZER_H_

#include "tools/engine/layers/operands.h"

namespace graphpress {

class RowQuantizer {
 public:
  // The codes take the `order` of Kernels::reorder_rows, unless that is empty.
  RowQuantizer(const LayerSource& source, int length, Table<uint8_t> order);

  size_t scratch_bytes() const { return (length_ + kRowScratchFloats) * sizeof(float); }

  // As Kernels::quantize_rows.
  void operator()(const float* input, int rows, uint8_t zero_point, uint8_t* codes,
                  ptrdiff_t stride, float* scales, float* scratch, const float* gate = nullptr,
                  ptrdiff_t gate_stride = 0) const;

 private:
  const Kernels& kernels_;
  int length_;
  std::vector<float> multipliers_, offsets_;
  Table<uint8_t> order_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_ROW_QUANTIZER_H_

// The forms that the numbers of a layer can have in memory.

#ifndef GRAPHPRESS_TOOLS_KERNELS_FORMATS_H_
#define GRAPHPRESS_TOOLS_KERNELS_FORMATS_H_

#include <stdint.h>

namespace graphpress {

enum class ActivationFormat : uint8_t {
  kCodes,   // uint8, with a scale and a zero point.
  kFloats,  // float32.
};

// A panel holds the weights of a few output channels, in the order in which a kernel reads them.
enum class WeightFormat : uint8_t {
  kAligned,  // As in the graph, but aligned and with room to overread.
  kFloatPanels,
  kFloatPanelsOfTranspose,
  kInt8Panels,
  kInt8Rows,  // Panels with a cache line for each input, so that any input can be skipped.
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_FORMATS_H_

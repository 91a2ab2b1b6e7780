// The discrete Fourier transform of rows of any length.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_FOURIER_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_FOURIER_H_

#include "tools/engine/layers/layer.h"

namespace graphpress {

// It takes and gives floats or doubles of shape [..., length, 2]: the real and imaginary parts.
std::unique_ptr<Layer> MakeFourier(bool is_inverse);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_FOURIER_H_

// Float layers that spread an image's pixels over another. Each is made for one input shape.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_FLOAT_IMAGES_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_FLOAT_IMAGES_H_

#include "tools/engine/layers/sampling.h"
#include "tools/engine/layers/window.h"

namespace graphpress {

std::unique_ptr<Layer> MakeFloatResizeBilinear(const Sampling& sampling);

// One input index's share in one output index.
struct Tap {
  int32_t output, input;
  float weight;
};

// Gives an axis another length. The taps are in the order of their outputs.
std::unique_ptr<Layer> MakeResampling(int axis, int64_t length, Table<Tap> taps);

// The second half of a transposed convolution. `window` is that of the forward one, and the input
// has the values of each of its taps for each of its outputs. Those that meet in a pixel are added.
std::unique_ptr<Layer> MakeOverlapAdd(const Window& window);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_FLOAT_IMAGES_H_

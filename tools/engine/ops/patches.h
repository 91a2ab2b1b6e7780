// Convolutions and pools in the types that have no kernels, as arithmetic on each window's values.

#ifndef GRAPHPRESS_TOOLS_ENGINE_OPS_PATCHES_H_
#define GRAPHPRESS_TOOLS_ENGINE_OPS_PATCHES_H_

#include "tools/engine/layers/window.h"
#include "tools/engine/ops/translation.h"

namespace graphpress {

// [batch, rows, columns, taps, channels], with zeros outside the image.
Value* PatchesOf(const Translation& t, Value* image, const Window& window);

// The filter is [taps, inputs of a group, groups, outputs of a group].
Value* PlainConvolution(const Translation& t, Value* image, const Window& window, Value* filter);
Value* PlainPool(const Translation& t, Value* image, const Window& window, bool averages);
// The inverse of taking patches: the values that meet in a pixel are added.
Value* PlainOverlapAdd(const Translation& t, Value* patches, const Window& window);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_PATCHES_H_

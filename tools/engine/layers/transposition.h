// A rearrangement of 32-bit elements that moves them in squares, so that it reads whole vectors.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_TRANSPOSITION_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_TRANSPOSITION_H_

#include "tools/engine/layers/rearrangement.h"

namespace graphpress {

// The last of `axes` lies together in the input. `row` lists the offsets along all later axes of
// the output. Both are at least four long.
Execution Transposition(std::vector<Offsets> axes, Table<int32_t> row, const Tensor& input,
                        const Tensor& output);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_TRANSPOSITION_H_

// A rearrangement that moves single elements in blocks, so that it reads whole vectors.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_TRANSPOSITION_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_TRANSPOSITION_H_

#include "tools/engine/layers/rearrangement.h"

namespace graphpress {

// Whether `rows` elements that lie together, from each of `columns` places, make whole blocks.
bool SuitsTransposition(int element_bytes, int64_t rows, int64_t columns);

// The last of `axes` lies together in the input, and gives the rows. `row` lists the offsets along
// all later axes of the output.
Execution Transposition(const std::vector<Offsets>& axes, Table<int32_t> row, const Tensor& input,
                        const Tensor& output);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_TRANSPOSITION_H_

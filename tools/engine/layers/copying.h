#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_COPYING_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_COPYING_H_

#include <cstdint>

namespace graphpress {

// Copies adjacent rows to places that are `stride` bytes apart.
void CopyRows(const uint8_t* from, int64_t bytes, int64_t rows, uint8_t* to, int64_t stride);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_COPYING_H_

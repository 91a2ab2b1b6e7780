// The inner loop of Gather.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_PICKING_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_PICKING_H_

#include "tools/engine/layers/layer.h"

namespace graphpress {

// The input is [tables][rows][row_bytes], and the output is [tables][picks][row_bytes].
struct Picking {
  int64_t tables, rows, row_bytes, picks;
  int64_t tables_per_list;  // Adjacent tables that share one list of ids.
};

// Throws if an id is not in its table.
void PickRows(const Workers& workers, const Picking& picking, const Tensor& input,
              const Tensor& ids, const Tensor& output);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_PICKING_H_

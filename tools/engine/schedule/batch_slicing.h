// A large batch pushes the first layers' tensors out of the caches, and gains them nothing, since
// their weights are small. So those layers take a few images at a time, and the rest all at once.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_BATCH_SLICING_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_BATCH_SLICING_H_

#include <vector>

#include "tools/engine/schedule/network.h"

namespace graphpress {

struct BatchSlicing {
  // The tensors are those of the whole batch.
  BatchSlicing(const Network& network, const std::vector<Tensor>& tensors);

  size_t operations = 0;  // How many, from the first on, run once for each slice.
  int slices = 1;
  std::vector<bool> is_sliced;  // By tensor, as those operations see it.
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_BATCH_SLICING_H_

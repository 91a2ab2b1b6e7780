// Finds the layers that are faster as one chain.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_CHAINING_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_CHAINING_H_

#include <memory>
#include <vector>

#include "tools/engine/schedule/fused_chain.h"
#include "tools/engine/schedule/network.h"

namespace graphpress {

// Looks among operations [first, end), and puts each chain in the place of its first one.
void FindChains(const Network& network, std::vector<Tensor>& tensors, size_t first, size_t end,
                int threads, std::vector<std::unique_ptr<FusedChain>>& chains);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_CHAINING_H_

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_GATES_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_GATES_H_

#include "tools/engine/schedule/network.h"

namespace graphpress {

// Where a dense layer alone reads a product of values with a gate, it multiplies them itself while
// it rounds its rows. A gate has a number for each value, as in SwiGLU, or for each image and
// channel, as in squeeze-and-excite. The bytes do not change. Returns whether the network did.
bool FuseGates(Network& network, const std::vector<Tensor>& tensors,
               const std::vector<Execution>& executions);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_GATES_H_

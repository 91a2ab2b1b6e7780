#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_GATES_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_GATES_H_

#include "tools/engine/schedule/network.h"

namespace graphpress {

// Where a dense layer alone reads a product of an image with a gate, as in squeeze-and-excite, it
// multiplies them itself while it rounds its rows. A gate has one number for each sample and
// channel. The bytes do not change. Returns whether the network did.
bool FuseGates(Network& network, const std::vector<Tensor>& tensors,
               const std::vector<Execution>& executions);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_GATES_H_

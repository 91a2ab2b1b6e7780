// Lets a product add a transformer's residual, as it writes its floats.
//
// That saves a pass over three tensors, and a barrier. The results keep their bits.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_RESIDUALS_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_RESIDUALS_H_

#include "tools/engine/schedule/network.h"

namespace graphpress {

// `tensors` and `executions` are the network's. Returns whether it changed.
bool FuseResiduals(Network& network, const std::vector<Tensor>& tensors,
                   const std::vector<Execution>& executions);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_RESIDUALS_H_

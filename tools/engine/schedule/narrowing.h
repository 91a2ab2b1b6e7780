// Leaves out the rows that nothing reads.
//
// A classifier reads one token of its last block, and a language model one token of its prompt. The
// layers before such a slice then need to compute only that token.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_NARROWING_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_NARROWING_H_

#include "tools/engine/schedule/network.h"

namespace graphpress {

// `tensors` have the network's types and shapes. Returns whether it changed.
bool Narrow(Network& network, const std::vector<Tensor>& tensors);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_NARROWING_H_

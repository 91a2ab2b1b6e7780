// Chooses among the instruction sets at run time.

#ifndef GRAPHPRESS_TOOLS_KERNELS_DISPATCH_H_
#define GRAPHPRESS_TOOLS_KERNELS_DISPATCH_H_

#include <vector>

#include "tools/kernels/kernels.h"

namespace graphpress {

// The kernels that this CPU can run, fastest first. The last is the reference.
std::vector<const Kernels*> SupportedKernels();

// The kernels that GRAPHPRESS_KERNELS names, or else the fastest.
// Throws if it names none that this CPU can run.
const Kernels& SelectedKernels();

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_DISPATCH_H_

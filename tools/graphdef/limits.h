// Refuses a graph whose constants or calls would fill the memory, before either is expanded.
// py/graphpress/graph/limits.py does the same for the Python tools.

#ifndef GRAPHPRESS_TOOLS_GRAPHDEF_LIMITS_H_
#define GRAPHPRESS_TOOLS_GRAPHDEF_LIMITS_H_

#include "tools/graphdef/node.h"

namespace graphpress {

constexpr int kMaxCallDepth = 100;

void CheckLimits(const std::vector<Node>& nodes, const Functions& functions);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_GRAPHDEF_LIMITS_H_

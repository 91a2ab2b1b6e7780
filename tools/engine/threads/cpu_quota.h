#ifndef GRAPHPRESS_TOOLS_ENGINE_THREADS_CPU_QUOTA_H_
#define GRAPHPRESS_TOOLS_ENGINE_THREADS_CPU_QUOTA_H_

#include <limits>
#include <string>

namespace graphpress {

constexpr int kNoCpuQuota = std::numeric_limits<int>::max();

// Returns the CPUs' worth of time that a process's cgroups allow it, rounded up. `process` is its
// folder in /proc. py/graphpress/base/cpus.py does the same.
int CpuQuota(const std::string& process);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_THREADS_CPU_QUOTA_H_

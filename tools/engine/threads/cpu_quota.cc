#include "tools/engine/threads/cpu_quota.h"

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <sstream>

namespace graphpress {
namespace {

bool ListsCpu(const std::string& controllers) {
  return ("," + controllers + ",").find(",cpu,") != std::string::npos;
}

// Version 1 has a line such as "4:cpu,cpuacct:/job", and version 2 has "0::/job".
std::string GroupOf(const std::string& process, bool is_version_2) {
  std::ifstream lines(process + "/cgroup");
  for (std::string id, controllers, group; std::getline(lines, id, ':') &&
                                           std::getline(lines, controllers, ':') &&
                                           std::getline(lines, group);) {
    if (is_version_2 ? controllers.empty() : ListsCpu(controllers)) return group;
  }
  return "";
}

// Without a quota, the file is missing or holds "max" or -1.
int QuotaIn(const std::string& folder, bool is_version_2) {
  int64_t quota = 0, period = 0;
  if (is_version_2) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kNoCpuQuota;
  return std::min<int64_t>((quota - 1) / period + 1, kNoCpuQuota);
}

}  // namespace

int CpuQuota(const std::string& process) {
  int least = kNoCpuQuota;
  std::ifstream mounts(process + "/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    std::istringstream fields(line);
    std::string word, root, mount_point, type, options;
    fields >> word >> word >> word >> root >> mount_point;
    while (fields >> word && word != "-") {
    }
    fields >> type >> word >> options;
    const bool is_version_2 = type == "cgroup2";
    if (!is_version_2 && !(type == "cgroup" && ListsCpu(options))) continue;

    // A container may mount only a part of the hierarchy. Each group above ours limits it too.
    if (root == "/") root.clear();
    std::string group = GroupOf(process, is_version_2) + "/";
    group = group.rfind(root + "/", 0) == 0 ? group.substr(root.size()) : "/";
    while (!group.empty()) {
      group.resize(group.rfind('/'));
      least = std::min(least, QuotaIn(mount_point + group, is_version_2));
    }
  }
  return least;
}

}  // namespace graphpress

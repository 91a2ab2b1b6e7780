// CPU quotas, from made-up /proc and cgroup folders.

#include "tools/engine/threads/cpu_quota.h"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iostream>
#include <map>

namespace graphpress {
namespace {

namespace fs = std::filesystem;
using Files = std::map<std::string, std::string>;

constexpr char kVersion1[] = "cgroup cgroup rw,cpu,cpuacct", kVersion2[] = "cgroup2 cgroup2 rw";

// `root` is the group that is mounted, and `files` lie below the mount point.
int QuotaOf(const std::string& groups, const std::string& root, const char* type, Files files) {
  const char* scratch = std::getenv("TEST_TMPDIR");
  std::string folder = std::string(scratch ? scratch : ".") + "/cgroup-XXXXXX";
  if (!mkdtemp(folder.data())) return -1;
  files["proc/cgroup"] = groups;
  files["proc/mountinfo"] = "20 1 8:1 / / rw - ext4 /dev/sda rw\n30 20 0:9 " + root + " " + folder +
                            " rw shared:4 - " + type + "\n";
  for (const auto& [name, text] : files) {
    const fs::path path = fs::path(folder) / name;
    fs::create_directories(path.parent_path());
    std::ofstream(path) << text;
  }
  const int quota = CpuQuota(folder + "/proc");
  fs::remove_all(folder);
  return quota;
}

}  // namespace
}  // namespace graphpress

int main() {
  using namespace graphpress;
  int failures = 0;
  const auto expect = [&](int actual, int expected, const char* what) {
    std::cout << (actual == expected ? "ok: " : "FAILED: ") << what << std::endl;
    failures += actual != expected;
  };
  expect(CpuQuota("absent"), kNoCpuQuota, "no /proc");
  expect(QuotaOf("0::/\n", "/", kVersion2, {{"cpu.max", "max 100000\n"}}), kNoCpuQuota, "no quota");
  expect(QuotaOf("0::/\n", "/", kVersion2, {{"cpu.max", "250000 100000\n"}}), 3, "a container");
  expect(QuotaOf("0::/a/b\n", "/", kVersion2,
                 {{"a/cpu.max", "200000 100000\n"}, {"a/b/cpu.max", "800000 100000\n"}}),
         2, "a parent's quota");
  expect(QuotaOf("3:cpuset:/c\n2:cpu,cpuacct:/pod/a\n0::/\n", "/pod", kVersion1,
                 {{"a/cpu.cfs_quota_us", "5000\n"}, {"a/cpu.cfs_period_us", "100000\n"}}),
         1, "version 1, with a part mounted");
  expect(QuotaOf("2:cpu,cpuacct:/\n", "/", kVersion1,
                 {{"cpu.cfs_quota_us", "-1\n"}, {"cpu.cfs_period_us", "100000\n"}}),
         kNoCpuQuota, "version 1, without a quota");
  return failures != 0;
}

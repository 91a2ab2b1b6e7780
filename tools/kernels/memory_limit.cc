#include "tools/kernels/memory_limit.h"

#include <unistd.h>

#include <algorithm>
#include <string>
#include <utility>

namespace graphpress {
namespace {

thread_local MemoryLimit* innermost = nullptr;

}  // namespace

uint64_t MemoryLimit::DefaultBytes() {
  constexpr uint64_t kMostBytes = uint64_t{16} << 30;
  static const int64_t machine = int64_t{sysconf(_SC_PHYS_PAGES)} * sysconf(_SC_PAGESIZE);
  return machine > 0 ? std::min<uint64_t>(kMostBytes, machine) : kMostBytes;
}

MemoryLimit::MemoryLimit(uint64_t bytes) : outer_(std::exchange(innermost, this)), bytes_(bytes) {}

MemoryLimit::~MemoryLimit() { innermost = outer_; }

void MemoryLimit::Check(uint64_t bytes, uint64_t limit) {
  if (bytes <= limit) return;
  throw OutOfMemory("the graph needs more than the limit of " + std::to_string(limit >> 20) +
                    " MiB of memory: use a smaller input or model");
}

void MemoryLimit::Count(uint64_t bytes) {
  for (MemoryLimit* limit = innermost; limit; limit = limit->outer_) {
    Check(std::max(bytes, limit->counted_ + bytes), limit->bytes_);
    limit->counted_ += bytes;
  }
}

}  // namespace graphpress

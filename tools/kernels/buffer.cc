#include "tools/kernels/buffer.h"

#include <sys/mman.h>

namespace graphpress {

// Large buffers ask for huge pages, which spare the TLB and most page faults.
Buffer::Buffer(uint64_t bytes) {
  MemoryLimit::Count(bytes);
  if (bytes >= PTRDIFF_MAX) throw std::bad_alloc();
  constexpr size_t kHugePageBytes = 2 << 20;
  const bool is_huge = bytes >= kHugePageBytes;
  const std::align_val_t alignment{is_huge ? kHugePageBytes : kCacheLineBytes};
  data_ = {::operator new(bytes + kOverreadBytes, alignment), {alignment}};
  if (is_huge) madvise(data_.get(), bytes - bytes % kHugePageBytes, MADV_HUGEPAGE);
}

}  // namespace graphpress

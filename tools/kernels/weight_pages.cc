#include "tools/kernels/weight_pages.h"

#include <algorithm>
#include <cstring>

namespace graphpress {

// The buffers grow with the model, so a small one wastes little.
std::shared_ptr<const void> WeightPages::Copy(const void* data, uint64_t bytes) {
  constexpr uint64_t kMostSharedBytes = 16 << 20;
  const uint64_t padded = RoundUp(bytes, kCacheLineBytes);
  if (!latest_ || used_ + padded > capacity_) {
    const uint64_t capacity = std::max(padded, std::min(total_, kMostSharedBytes));
    latest_ = std::make_shared<Buffer>(capacity);
    capacity_ = capacity, used_ = 0;
  }
  uint8_t* copy = latest_->data() + used_;
  std::memcpy(copy, data, bytes);
  used_ += padded, total_ += padded;
  return {latest_, copy};
}

}  // namespace graphpress

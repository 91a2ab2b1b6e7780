#ifndef GRAPHPRESS_TOOLS_KERNELS_BUFFER_H_
#define GRAPHPRESS_TOOLS_KERNELS_BUFFER_H_

#include <cstdint>
#include <memory>
#include <new>

#include "tools/kernels/kernels.h"
#include "tools/kernels/memory_limit.h"

namespace graphpress {

constexpr int kCacheLineBytes = 64;

constexpr int64_t DivideUp(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t RoundUp(int64_t value, int64_t multiple) {
  return DivideUp(value, multiple) * multiple;
}

// Uninitialized memory that starts on a cache line and that kernels may overread.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(uint64_t bytes);  // Counts towards the MemoryLimit.

  template <typename T = uint8_t>
  T* data() const {
    return static_cast<T*>(data_.get());
  }

 private:
  struct Delete {
    void operator()(void* data) const { ::operator delete(data, alignment); }
    std::align_val_t alignment;
  };
  std::unique_ptr<void, Delete> data_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_BUFFER_H_

// Bounds the memory that a graph can ask for. Linux grants more than it has, and kills the process
// that then uses it, so a failed allocation is not a limit.

#ifndef GRAPHPRESS_TOOLS_KERNELS_MEMORY_LIMIT_H_
#define GRAPHPRESS_TOOLS_KERNELS_MEMORY_LIMIT_H_

#include <cstdint>
#include <new>
#include <stdexcept>
#include <vector>

namespace graphpress {

struct OutOfMemory : std::runtime_error {
  static constexpr char kMessage[] = "there is not enough memory: use a smaller input";
  using std::runtime_error::runtime_error;
};

// While it lives, it adds up the Buffers and Tables that this thread makes. One that is made inside
// another counts towards both.
class MemoryLimit {
 public:
  // 16 GiB, or the machine's memory if that is less.
  static uint64_t DefaultBytes();

  explicit MemoryLimit(uint64_t bytes = DefaultBytes());
  MemoryLimit(const MemoryLimit&) = delete;
  ~MemoryLimit();

  // Throws OutOfMemory if these bytes would pass a limit.
  static void Count(uint64_t bytes);
  // Throws it if `bytes` are over `limit`.
  static void Check(uint64_t bytes, uint64_t limit);

 private:
  MemoryLimit* outer_;
  uint64_t bytes_, counted_ = 0;
};

template <typename T>
struct CountingAllocator {
  using value_type = T;

  // A vector load that straddles two cache lines costs double.
  static constexpr std::align_val_t kAlignment{64};

  CountingAllocator() = default;
  template <typename Other>
  CountingAllocator(const CountingAllocator<Other>&) {}

  T* allocate(size_t count) {
    MemoryLimit::Count(uint64_t{count} * sizeof(T));
    return static_cast<T*>(::operator new(count * sizeof(T), kAlignment));
  }
  void deallocate(T* data, size_t) { ::operator delete(data, kAlignment); }
  bool operator==(const CountingAllocator&) const { return true; }
  bool operator!=(const CountingAllocator&) const { return false; }
};

// A vector whose length comes from a shape, which costs a file only a few bytes.
template <typename T>
using Table = std::vector<T, CountingAllocator<T>>;

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_MEMORY_LIMIT_H_

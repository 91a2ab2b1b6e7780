// Ends each aligned allocation, and so each Buffer, at a page that cannot be touched. That also
// catches assembly and masked loads, which the sanitizers do not see.

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <new>

#include "tools/kernels/buffer.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes)
#endif

using graphpress::RoundUp;

// A mapping is a page that holds its length, the pages of the data, and the guard.
void* operator new(size_t bytes, std::align_val_t alignment) {
  const size_t page = getpagesize();
  const size_t padded =
      RoundUp(bytes, std::min<size_t>(size_t(alignment), graphpress::kCacheLineBytes));
  const size_t length = RoundUp(padded, page) + 2 * page;
  void* mapped = mmap(nullptr, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  char *start = static_cast<char*>(mapped), *guard = start + length - page, *data = guard - padded;
  std::memcpy(start, &length, sizeof length);
  mprotect(guard, page, PROT_NONE);
  // A result that depends on unwritten memory then differs from run to run.
  static std::atomic<int> junk = 0;
  std::memset(data, junk += 37, padded);
  ASAN_POISON_MEMORY_REGION(start, length - page);
  ASAN_UNPOISON_MEMORY_REGION(data, bytes);
  return data;
}

void operator delete(void* data, std::align_val_t) noexcept {
  if (!data) return;
  const size_t page = getpagesize();
  char* start = static_cast<char*>(data) - reinterpret_cast<uintptr_t>(data) % page - page;
  size_t length;
  ASAN_UNPOISON_MEMORY_REGION(start, sizeof length);
  std::memcpy(&length, start, sizeof length);
  ASAN_UNPOISON_MEMORY_REGION(start, length);
  munmap(start, length);
}

void operator delete(void* data, size_t, std::align_val_t alignment) noexcept {
  operator delete(data, alignment);
}

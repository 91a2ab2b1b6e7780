// Brings memory into a core's caches before it is used.

#ifndef GRAPHPRESS_TOOLS_ENGINE_THREADS_CACHE_LINES_H_
#define GRAPHPRESS_TOOLS_ENGINE_THREADS_CACHE_LINES_H_

#include "tools/kernels/buffer.h"

namespace graphpress {

// Many lines that are asked for together come almost as soon as one.
template <int kCacheLevel = 1>
void FetchSoon(const void* data, int64_t bytes) {
  for (int64_t i = 0; i < bytes; i += kCacheLineBytes)
    __builtin_prefetch(static_cast<const char*>(data) + i, 0, 4 - kCacheLevel);
}

// Prefetches memory that no other thread is reading, and takes it out of their caches. A plain read
// would leave a copy there, and the next write to a shared line takes four times as long.
inline void ClaimCacheLines(const void* data, size_t bytes) {
  for (size_t i = 0; i < bytes; i += kCacheLineBytes) {
#ifdef __x86_64__
    // Compilers emit this only for CPUs that list it. The others ignore it.
    asm volatile("prefetchw (%0)" : : "r"(static_cast<const char*>(data) + i));
#else
    __builtin_prefetch(static_cast<const char*>(data) + i, 1);
#endif
  }
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_THREADS_CACHE_LINES_H_

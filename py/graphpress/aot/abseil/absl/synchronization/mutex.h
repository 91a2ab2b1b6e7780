// Mutex and MutexLock, from the standard library.

#ifndef GRAPHPRESS_AOT_ABSL_SYNCHRONIZATION_MUTEX_H_
#define GRAPHPRESS_AOT_ABSL_SYNCHRONIZATION_MUTEX_H_

#include <mutex>

#include "absl/base/thread_annotations.h"
#include "absl/time/time.h"  // Abseil's other headers count on this one to bring it.

namespace absl {

struct ABSL_LOCKABLE Mutex : std::mutex {
  void AssertHeld() const {}
};

using MutexLock = std::lock_guard<std::mutex>;

}  // namespace absl

#endif  // GRAPHPRESS_AOT_ABSL_SYNCHRONIZATION_MUTEX_H_

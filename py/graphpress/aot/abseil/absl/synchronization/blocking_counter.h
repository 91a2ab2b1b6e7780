// How a compiled graph waits for a matrix product.

#ifndef GRAPHPRESS_AOT_ABSL_SYNCHRONIZATION_BLOCKING_COUNTER_H_
#define GRAPHPRESS_AOT_ABSL_SYNCHRONIZATION_BLOCKING_COUNTER_H_

#include <condition_variable>
#include <mutex>

namespace absl {

class BlockingCounter {
 public:
  explicit BlockingCounter(int count) : count_(count) {}

  void DecrementCount() {
    // It notifies under the lock, as the waiter destroys this object once it wakes.
    std::lock_guard lock(mutex_);
    if (--count_ == 0) reached_zero_.notify_all();
  }

  void Wait() {
    std::unique_lock lock(mutex_);
    reached_zero_.wait(lock, [this] { return count_ == 0; });
  }

 private:
  std::mutex mutex_;
  std::condition_variable reached_zero_;
  int count_;
};

}  // namespace absl

#endif  // GRAPHPRESS_AOT_ABSL_SYNCHRONIZATION_BLOCKING_COUNTER_H_

// How a compiled graph waits for a convolution.

#ifndef GRAPHPRESS_AOT_ABSL_SYNCHRONIZATION_NOTIFICATION_H_
#define GRAPHPRESS_AOT_ABSL_SYNCHRONIZATION_NOTIFICATION_H_

#include "absl/synchronization/blocking_counter.h"

namespace absl {

class Notification {
 public:
  void Notify() { pending_.DecrementCount(); }
  void WaitForNotification() { pending_.Wait(); }

 private:
  BlockingCounter pending_{1};
};

}  // namespace absl

#endif  // GRAPHPRESS_AOT_ABSL_SYNCHRONIZATION_NOTIFICATION_H_

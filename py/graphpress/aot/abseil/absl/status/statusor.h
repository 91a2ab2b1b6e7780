// XLA's headers ask whether a callback takes a StatusOr. No callback of a compiled graph does.

#ifndef GRAPHPRESS_AOT_ABSL_STATUS_STATUSOR_H_
#define GRAPHPRESS_AOT_ABSL_STATUS_STATUSOR_H_

#include "absl/status/status.h"

namespace absl {

template <typename T>
struct StatusOr {
  StatusOr() = delete;
};

}  // namespace absl

#endif  // GRAPHPRESS_AOT_ABSL_STATUS_STATUSOR_H_

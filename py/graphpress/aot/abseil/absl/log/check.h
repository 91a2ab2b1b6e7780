// A failed CHECK aborts. A DCHECK is compiled and never run, as in Abseil's release builds.

#ifndef GRAPHPRESS_AOT_ABSL_LOG_CHECK_H_
#define GRAPHPRESS_AOT_ABSL_LOG_CHECK_H_

#include "absl/log/log.h"

#define CHECK(condition) \
  while (!(condition)) LOG(FATAL) << "failed: " #condition " "
#define DCHECK(condition) CHECK(true || (condition))
#define DCHECK_EQ(a, b) DCHECK((a) == (b))
#define DCHECK_NE(a, b) DCHECK((a) != (b))
#define DCHECK_LT(a, b) DCHECK((a) < (b))
#define DCHECK_LE(a, b) DCHECK((a) <= (b))
#define DCHECK_GT(a, b) DCHECK((a) > (b))
#define DCHECK_GE(a, b) DCHECK((a) >= (b))

#endif  // GRAPHPRESS_AOT_ABSL_LOG_CHECK_H_

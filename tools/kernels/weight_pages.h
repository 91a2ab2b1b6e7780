#ifndef GRAPHPRESS_TOOLS_KERNELS_WEIGHT_PAGES_H_
#define GRAPHPRESS_TOOLS_KERNELS_WEIGHT_PAGES_H_

#include "tools/kernels/buffer.h"

namespace graphpress {

// Lays many layers' weights side by side, so that they get huge pages although each is too small
// for one. Weights that stream from memory then come a sixth faster.
class WeightPages {
 public:
  // The copy is aligned like a Buffer. It keeps its neighbours alive.
  std::shared_ptr<const void> Copy(const void* data, uint64_t bytes);

 private:
  std::shared_ptr<Buffer> latest_;
  uint64_t capacity_ = 0, used_ = 0, total_ = 0;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_WEIGHT_PAGES_H_

// Finds the steps in which a tile of a product has a code other than zero.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_LIVE_STEPS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_LIVE_STEPS_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/kernels.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

// A tile with fewer rows could skip more steps, but would stall on loading its weights.
constexpr int kSparseTileRows = 3;

LiveSteps VnniFindLiveSteps(const Windows& windows, StepMask* masks);

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_LIVE_STEPS_H_

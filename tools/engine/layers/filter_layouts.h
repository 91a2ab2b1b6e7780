// Chooses how a convolution's weights lie in memory, and packs them.
//
// A filter's shape is [height, width, inputs of a group, outputs].

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_FILTER_LAYOUTS_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_FILTER_LAYOUTS_H_

#include "tools/engine/layers/layer.h"
#include "tools/kernels/pairing.h"

namespace graphpress {

// For a layer whose products may take two steps in one multiply.
struct Pairing {
  uint8_t zero_point;         // That its input usually has.
  Table<uint8_t> order = {};  // Of its inputs, if it rounds them itself. See PairingOrder.
};
std::optional<Pairing> ChoosePairing(const LayerSource& source, const Shape& shape, int groups,
                                     bool scales_rows);

// Groups too narrow to fill a vector are joined, with zero weights between them: that costs no more
// multiplies, and gathers wider pieces. Returns how many groups that leaves.
int JoinedGroups(int groups, int outputs, int lanes);
PackedFilter PackFilter(const LayerSource& source, const Shape& shape, int groups,
                        int joined_groups, bool reads_codes, const std::optional<Pairing>& pairing);

// A layer with few outputs would leave most lanes idle. It then computes several adjacent pixels as
// one, whose window is as wide as theirs together. Returns how many.
int JoinedPixels(const Shape& shape, const Window& window, int groups, int lanes);
PackedFilter PackJoinedPixels(const LayerSource& source, const Shape& shape, int stride,
                              int pixels);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_FILTER_LAYOUTS_H_

// Lets the samples of a batch have quantizations of their own, in two ways.
//
// A graph can give a layer a quantization for each sample, as a tensor of shape [samples, 2].
//
// And a sample becomes an outlier if its floats leave the calibrated bounds, or a layer's range
// clips it badly. Each layer then computes it in float and rounds it to its own range, until a
// layer gives floats. A sample that holds NaN or infinity gives NaN there. The other samples keep
// their bytes, unless a layer mixes the samples.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLE_RANGES_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLE_RANGES_H_

#include "tools/engine/layers/layer.h"

namespace graphpress {

std::unique_ptr<Layer> WithSampleRanges(std::unique_ptr<Layer> layer, CodeUse use,
                                        const LayerSource& source);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLE_RANGES_H_

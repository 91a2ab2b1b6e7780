// Lets the samples of a batch have quantizations of their own, in two ways.
//
// A graph can give a layer a quantization for each sample, as a tensor of shape [samples, 2].
//
// And a sample whose floats leave the calibrated bounds becomes an outlier: each layer computes it
// again in float and rounds it to its own range, until a layer gives floats. A sample that holds
// NaN or infinity gives NaN there. The other samples keep their bytes.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLE_RANGES_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLE_RANGES_H_

#include "tools/engine/layer.h"

namespace graphpress {

std::unique_ptr<Layer> WithSampleRanges(std::unique_ptr<Layer> layer, CodeUse use,
                                        const LayerSource& source);

// For codes that leave the engine, or whose samples a layer would mix.
void RefuseOutliers(const Tensor& codes);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLE_RANGES_H_

// Reads TensorFlow's nodes into a Graph. Calls and regions are inlined, identities vanish, and
// TensorFlow 1's loops and branches take the engine's forms.

#ifndef GRAPHPRESS_TOOLS_ENGINE_GRAPH_IMPORTER_H_
#define GRAPHPRESS_TOOLS_ENGINE_GRAPH_IMPORTER_H_

#include "tools/engine/graph/graph.h"
#include "tools/engine/graph/source.h"

namespace graphpress {

// The parameters are `feeds`. Other Placeholders, and ops that the engine lacks, become
// instructions too, since they may turn out not to be needed. The nodes' bytes must outlive it.
Graph Import(const Source& source, const Names& feeds, const Names& fetches);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_GRAPH_IMPORTER_H_

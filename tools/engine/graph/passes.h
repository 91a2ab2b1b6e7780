// The passes that make an imported graph ready to run, in the order in which they come.

#ifndef GRAPHPRESS_TOOLS_ENGINE_GRAPH_PASSES_H_
#define GRAPHPRESS_TOOLS_ENGINE_GRAPH_PASSES_H_

#include "tools/engine/graph/constants.h"
#include "tools/engine/graph/graph.h"

namespace graphpress {

// Drops what neither the results nor the state need. An assertion stays if the engine can check it.
void Prune(Graph& graph);

// Throws Unsupported with each op that the engine cannot run, and the reason if it is an attribute.
void RequireSupport(const Graph& graph);

// Ops that lack float16 and bfloat16 compute in float32, between casts.
void WidenHalves(Graph& graph);

// Computes what follows from constants alone, and hands constants on to loops and branches.
void FoldConstants(Graph& graph, WeightStore& weights);

// Makes the layers of our 8-bit ops.
void PackWeights(Graph& graph, WeightStore& weights);

// Groups the instructions into blocks, with as few schedules as shapes allow.
void Partition(Graph& graph);

// Copies what the graph still reads of the GraphDef, which may then go.
void Detach(Graph& graph, WeightStore& weights);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_GRAPH_PASSES_H_

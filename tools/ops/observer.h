// What _quantized_kernels.so exports to the measuring tools, which find it with dlsym.

#ifndef GRAPHPRESS_TOOLS_OPS_OBSERVER_H_
#define GRAPHPRESS_TOOLS_OPS_OBSERVER_H_

#include <cstdint>

extern "C" {

struct GraphpressLayerRun {
  const char* node;  // The TensorFlow node: a region, or the layer itself.
  const char* layer;
  const char* op;
  int64_t nanoseconds;
  int64_t output_bytes;
  int64_t multiply_adds;
};

// Called for each layer at the end of its node, on the thread that runs the node.
using GraphpressObserver = void (*)(const GraphpressLayerRun*);

// Null stops the calls.
void GraphpressSetObserver(GraphpressObserver observer);

// The name of the kernel path in use, or null after writing why there is none to `error`.
const char* GraphpressKernelPath(char* error, int error_bytes);

// Keeps that path's multipliers as busy as they can be, and returns how many multiply-adds they
// did. GraphpressKernelPath must have succeeded.
int64_t GraphpressRunAtPeak(int rounds);

// Brings each cache line of the data in, as fast as memory delivers them.
void GraphpressReadMemory(const char* data, int64_t bytes, int streams);
}

#endif  // GRAPHPRESS_TOOLS_OPS_OBSERVER_H_

/* Runs a frozen GraphDef, float or 8-bit, without TensorFlow. example.c shows the calls in order.
 *
 * Later releases only add to this header. No function throws or aborts. A model serves one thread
 * at a time, and different models are independent. */

#ifndef GRAPHPRESS_TOOLS_RUNTIME_GRAPHPRESS_H_
#define GRAPHPRESS_TOOLS_RUNTIME_GRAPHPRESS_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  GRAPHPRESS_OK = 0,
  GRAPHPRESS_INVALID = 1,     /* An argument, an input, or the graph. */
  GRAPHPRESS_UNSUPPORTED = 2, /* The graph has ops that the engine lacks. */
  GRAPHPRESS_OUT_OF_MEMORY = 3
} graphpress_status;

/* Numbered as in TensorFlow. A quint8 tensor is UINT8. */
typedef enum {
  GRAPHPRESS_FLOAT32 = 1,
  GRAPHPRESS_FLOAT64 = 2,
  GRAPHPRESS_INT32 = 3,
  GRAPHPRESS_UINT8 = 4,
  GRAPHPRESS_INT16 = 5,
  GRAPHPRESS_INT8 = 6,
  GRAPHPRESS_COMPLEX64 = 8,
  GRAPHPRESS_INT64 = 9,
  GRAPHPRESS_BOOL = 10,
  GRAPHPRESS_BFLOAT16 = 14,
  GRAPHPRESS_UINT16 = 17,
  GRAPHPRESS_COMPLEX128 = 18,
  GRAPHPRESS_FLOAT16 = 19,
  GRAPHPRESS_UINT32 = 22,
  GRAPHPRESS_UINT64 = 23
} graphpress_type;

/* Dense and row-major. */
typedef struct {
  int32_t type; /* A graphpress_type. */
  int32_t rank;
  const int64_t* shape;
  const void* data;
  size_t bytes;
} graphpress_tensor;

typedef struct graphpress_model graphpress_model;

/* Returns this thread's last error message. It lasts until the next call fails. */
const char* graphpress_last_error(void);

/* Copies a binary GraphDef. `outputs` and `inputs` name tensors, with commas between them. If null,
 * the outputs are the node "output" or else those that nothing reads, and the inputs are the
 * Placeholders that they need. With 0 threads it takes all CPUs. A failure sets *model to null. */
graphpress_status graphpress_load(const void* graph_def, size_t bytes, const char* inputs,
                                  const char* outputs, int threads, graphpress_model** model);

/* Like graphpress_load, but it makes no copy, and so takes half the memory. The bytes may go after
 * this call, unless graphpress_share is later given names. Set `is_mapped_file` only if they lie in
 * a read-only mmap of a file: their pages are then released as the weights are packed. */
graphpress_status graphpress_load_in_place(const void* graph_def, size_t bytes, int is_mapped_file,
                                           const char* inputs, const char* outputs, int threads,
                                           graphpress_model** model);

/* Says what graphpress_load would say of the graph's ops, without the work of packing weights. */
graphpress_status graphpress_check(const void* graph_def, size_t bytes, const char* inputs,
                                   const char* outputs);

/* The name of each op that the engine has, in order. Null past the last. */
const char* graphpress_op_name(int index);

/* Makes another model with the same packed weights, and with inputs, outputs and state of its own.
 * Other threads may be running `model`, and either may be freed first. `inputs` and `outputs` are
 * as in graphpress_load; if both are null, they are those of `model`. */
graphpress_status graphpress_share(const graphpress_model* model, const char* inputs,
                                   const char* outputs, graphpress_model** other);

/* Makes an output the next run's value of an input, as for a language model's cache. It is updated
 * in place, with no copy, and is part of the model's state under `name`. It starts as zeros.
 * graphpress_set_input sets it, graphpress_get_output reads it, and graphpress_call ignores its
 * entry among the inputs. A model that graphpress_share makes without names feeds back too. */
graphpress_status graphpress_feed_back(graphpress_model* model, int output, int input,
                                       const char* name);

/* 1 if the model keeps values from run to run, as a stateful RNN does. Otherwise 0. */
int graphpress_has_state(const graphpress_model* model);

/* Replaces the state of `to` with a copy of that of `from`, which must not be running. Two
 * signatures of a graph thus go on from each other, and a model that has never run resets another.
 */
graphpress_status graphpress_copy_state(const graphpress_model* from, graphpress_model* to);

/* Null past the last. */
const char* graphpress_input_name(const graphpress_model* model, int index);
const char* graphpress_output_name(const graphpress_model* model, int index);

/* The type and shape that an input is declared with. An unknown rank or size is -1. */
graphpress_status graphpress_input_spec(const graphpress_model* model, int index,
                                        graphpress_tensor* spec);

/* Copies the tensor, which then serves every run until it is set again. */
graphpress_status graphpress_set_input(graphpress_model* model, int index,
                                       const graphpress_tensor* tensor);

/* The first run with a shape also plans its memory. */
graphpress_status graphpress_run(graphpress_model* model);

/* The pointers are the model's, and last until it is next set, run or freed. */
graphpress_status graphpress_get_output(const graphpress_model* model, int index,
                                        graphpress_tensor* tensor);

/* Runs on an array of all inputs, which it does not copy or keep, and gets all outputs. */
graphpress_status graphpress_call(graphpress_model* model, const graphpress_tensor* inputs,
                                  graphpress_tensor* outputs);

/* Null is allowed. */
void graphpress_free(graphpress_model* model);

#ifdef __cplusplus
}
#endif

#endif /* GRAPHPRESS_TOOLS_RUNTIME_GRAPHPRESS_H_ */

// The part of XLA's runtime that every compiled graph needs. The sources are those in the
// TensorFlow wheel. As one unit they parse Eigen once.

#include "tensorflow/compiler/tf2xla/allocator.cc"
#include "tensorflow/compiler/tf2xla/xla_compiled_cpu_function.cc"
#include "xla/backends/cpu/runtime/rng_state_lib.cc"
#include "xla/executable_run_options.cc"
#include "xla/tsl/concurrency/async_value.cc"
#include "xla/tsl/concurrency/async_value_ref.cc"

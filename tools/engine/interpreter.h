// Runs a graph's blocks in turn, and its loops and branches.

#ifndef GRAPHPRESS_TOOLS_ENGINE_INTERPRETER_H_
#define GRAPHPRESS_TOOLS_ENGINE_INTERPRETER_H_

#include "tools/engine/graph/graph.h"
#include "tools/engine/schedule/schedule.h"

namespace graphpress {

// Of all loops in one call. It ends a loop that would never end.
constexpr int64_t kMaxIterations = 10'000'000;

struct Call {
  const std::vector<Tensor>& feeds;
  Allocate allocate;  // It is called once for each result that is not fed back.
  int threads = 1;
  Observe observe = nullptr;
  int64_t max_iterations = kMaxIterations;
};

// A result that becomes a parameter's value in the next call. It is kept as a variable.
struct Feedback {
  size_t result, parameter;
  std::string variable;
};

// It owns all that changes from call to call: schedules, their memory, and the graph's state. So it
// serves one call at a time, and any number of interpreters can share one graph.
class Interpreter {
 public:
  // The graph must be partitioned, and outlive it.
  Interpreter(const Graph& graph, const Kernels& kernels);
  ~Interpreter();

  void Run(const Call& call);
  // Replaces all variables. If it throws, none has changed.
  void CopyState(const Interpreter& from);

  // Calls then ignore their feed for that parameter. The variable must be set before they run.
  void FeedBack(const Feedback& feedback);
  const Tensor* Variable(std::string_view name) const;  // Null if it has no value.
  // Copies the value. A tensor without data stands for zeros.
  void SetVariable(const std::string& name, const Tensor& value);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_INTERPRETER_H_

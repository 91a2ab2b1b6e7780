#ifndef GRAPHPRESS_TOOLS_ENGINE_THREADS_THREAD_POOL_H_
#define GRAPHPRESS_TOOLS_ENGINE_THREADS_THREAD_POOL_H_

#include <algorithm>
#include <cstdint>

namespace graphpress {

constexpr int kMaxThreads = 256;

// How many CPUs this process may run on, and has the time for under its cgroup's quota.
int UsableCpuCount();

// Marks a call of a model. After one that came out of the blue, idle workers sleep at once.
class CallInProgress {
 public:
  // Calls of one `kind` are expected to take about as long as each other.
  CallInProgress(int threads, uint64_t kind);
  CallInProgress(const CallInProgress&) = delete;
  ~CallInProgress();

 private:
  bool has_workers_;
};

using TaskFunction = void (*)(const void* context, int task, int thread);

// A thread helps with another's share only if more than this many of its tasks are left. It has to
// fetch their rows, and the next layer has to fetch them back. That delay would call for help
// again, so only a thread that is ahead time after time helps with less than half of a share.
constexpr int ReservedTasks(int share, bool helper_is_fast) {
  return helper_is_fast ? share / 4 : std::min(share / 2 + 1, share - 1);
}

// Runs tasks [0, count) on the caller, which is thread 0, and on up to threads - 1 workers of the
// process's one pool. If another caller has the pool, this one works alone. Tasks must not throw.
//
// Each thread starts on its own contiguous share, so that consecutive layers find their rows in
// the same core's cache, and then helps those that are far behind.
void RunTasks(int threads, int count, TaskFunction function, const void* context);

using StepFunction = void (*)(const void* context, int part, int step, int thread);

// Runs all parts of a step before any of the next. The threads tell each other directly when a part
// is done, which is quicker than a call of RunTasks for each step.
void RunSteps(int threads, int parts, int steps, StepFunction function, const void* context);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_THREADS_THREAD_POOL_H_

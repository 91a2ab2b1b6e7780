// Predicts how a network would scale to more cores than this machine has.
//
// It runs the real schedule for each thread count on one core, and times every task. Each task goes
// to the simulated thread that is free first, by the pool's own rule. The prediction leaves out
// memory bandwidth, and the time that results take to reach another core.

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <fstream>
#include <iterator>
#include <numeric>

#include "tools/runtime/model.h"

namespace graphpress {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kBarrierCost = 1;  // All times are in microseconds.
constexpr int kRuns = 15, kListedPhases = 5, kMostThreads = 16;

double Since(Clock::time_point start) {
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count();
}

// The tasks between two barriers, and the serial work before them.
struct Phase {
  double serial = 0, shared = 0;
  double longest = 0;  // The busiest thread's part of `shared`.
  int number = 0, tasks = 0;
};

std::vector<Phase> phases_run;
Clock::time_point last_barrier;
bool is_in_task = false;  // The layers of a fused chain run their tasks inside one of its own.

class Trial {
 public:
  Trial(const GraphDef& graph, std::string& sample, int threads)
      : model_(graph, {}, graph.LikelyOutputTensors(), threads) {
    Require(model_.input_names().size() == 1, "the graph must have one input");
    const Declaration& input = model_.declaration(0);
    Require(input.shape && !input.shape->empty(), "the input must have a known shape");
    Tensor tensor = {StorageType(input.type_number), *input.shape, sample.data()};
    tensor.shape[0] = 1;
    Require(tensor.Bytes() == sample.size(), "the sample must have ", tensor.Bytes(), " bytes");
    model_.SetInput(0, tensor);
  }

  // Other processes only add time, so each phase keeps its best run.
  void Run() {
    model_.Run();  // It fills the caches.
    phases_run.clear(), last_barrier = Clock::now();
    model_.Run();
    phases_run.push_back({Since(last_barrier), 0, 0, int(phases_run.size())});
    if (best_.empty()) best_ = phases_run;
    Require(best_.size() == phases_run.size(), "its runs differ");
    for (size_t i = 0; i < best_.size(); ++i) {
      best_[i].serial = std::min(best_[i].serial, phases_run[i].serial);
      best_[i].shared = std::min(best_[i].shared, phases_run[i].shared);
      best_[i].longest = std::min(best_[i].longest, phases_run[i].longest);
    }
  }

  const std::vector<Phase>& phases() const { return best_; }

 private:
  Model model_;
  std::vector<Phase> best_;
};

Phase Total(const std::vector<Phase>& phases) {
  Phase total;
  for (const Phase& phase : phases) {
    total.serial += phase.serial, total.shared += phase.shared, total.longest += phase.longest;
  }
  return total;
}

void Report(const GraphDef& graph, std::string sample) {
  std::map<int, Trial> trials;
  for (int threads = 1; threads <= kMostThreads; threads *= 2)
    trials.try_emplace(threads, graph, sample, threads);
  for (int run = 0; run < kRuns; ++run) {
    for (auto& [threads, trial] : trials) trial.Run();
  }
  std::printf("| Threads | Speed-up | Work | Serial | Balance | Barriers | µs a barrier |\n");
  std::printf("|-:|-:|-:|-:|-:|-:|-:|\n");
  const double alone = Total(trials.at(1).phases()).serial;
  std::vector<Phase> phases;
  for (int threads = 2; threads <= kMostThreads; threads *= 2) {
    const Phase total = Total(phases = trials.at(threads).phases());
    const int barriers = std::count_if(phases.begin(), phases.end(),
                                       [](const Phase& phase) { return phase.tasks > 1; });
    Require(barriers > 0, "the graph is too small to share among threads");
    const double work = total.serial + total.shared;
    std::printf("| %d | %.1f | %.2f | %.1f%% | %.0f%% | %d | %.0f |\n", threads,
                alone / (total.serial + total.longest + barriers * kBarrierCost), work / alone,
                100 * total.serial / work, 100 * total.shared / (threads * total.longest), barriers,
                total.longest / barriers);
  }
  const auto idle = [](const Phase& phase) {
    return phase.serial + phase.longest - (phase.serial + phase.shared) / kMostThreads;
  };
  std::sort(phases.begin(), phases.end(), [&](auto& a, auto& b) { return idle(a) > idle(b); });
  phases.resize(std::min<size_t>(phases.size(), kListedPhases));
  std::printf("\nThe phases that leave %d threads idle longest:\n", kMostThreads);
  for (const Phase& phase : phases) {
    std::printf("Phase %d, with %d tasks: %.1f µs of %.1f, %.1f serial\n", phase.number,
                phase.tasks, idle(phase), phase.serial + phase.longest, phase.serial);
  }
}

std::string Contents(const char* path) {
  std::ifstream file(path, std::ios::binary);
  Require(bool(file), "cannot read ", path);
  return {std::istreambuf_iterator<char>(file), {}};
}

}  // namespace

// These stand in for threads/thread_pool.cc, which the linker then leaves out.
int UsableCpuCount() { return kMaxThreads; }
CallInProgress::CallInProgress(int, uint64_t) : has_workers_(false) {}
CallInProgress::~CallInProgress() = default;

void RunTasks(int threads, int count, TaskFunction function, const void* context) {
  threads = std::min(threads, count);
  if (threads <= 1) {
    for (int task = 0; task < count; ++task) function(context, task, 0);
    if (is_in_task) return;
    phases_run.push_back({Since(last_barrier), 0, 0, int(phases_run.size()), count});
    last_barrier = Clock::now();
    return;
  }
  const double serial = Since(last_barrier);
  std::vector<double> busy(threads);
  std::vector<int> next, end, reserved, current(threads), working(threads);
  for (int thread = 0; thread < threads; ++thread) {
    next.push_back(int64_t{count} * thread / threads);
    end.push_back(int64_t{count} * (thread + 1) / threads);
    reserved.push_back(ReservedTasks(end.back() - next.back(), false));
    current[thread] = working[thread] = thread;
  }
  while (!working.empty()) {
    const auto first_free = std::min_element(working.begin(), working.end(),
                                             [&](int a, int b) { return busy[a] < busy[b]; });
    const int thread = *first_free;
    int& share = current[thread];
    if (next[share] == end[share]) {
      do {
        share = (share + 1) % threads;
      } while (share != thread && end[share] - next[share] <= reserved[share]);
      if (share == thread) working.erase(first_free);
      continue;
    }
    const auto start = Clock::now();
    is_in_task = true;
    function(context, next[share]++, thread);
    is_in_task = false;
    busy[thread] += Since(start);
  }
  phases_run.push_back({serial, std::accumulate(busy.begin(), busy.end(), 0.0),
                        *std::max_element(busy.begin(), busy.end()), int(phases_run.size()),
                        count});
  last_barrier = Clock::now();
}

// Each step counts as a barrier.
void RunSteps(int threads, int parts, int steps, StepFunction function, const void* context) {
  for (int step = 0; step < steps; ++step) {
    const auto run = [&](int part, int thread) { function(context, part, step, thread); };
    const TaskFunction task = [](const void* own, int part, int thread) {
      (*static_cast<decltype(&run)>(own))(part, thread);
    };
    RunTasks(threads, parts, task, &run);
  }
}

}  // namespace graphpress

int main(int count, char** arguments) {
  using namespace graphpress;
  try {
    Require(count == 3, "usage: scaling GRAPH.pb SAMPLE, where SAMPLE holds one input's raw bytes");
    Report(GraphDef(Contents(arguments[1])), Contents(arguments[2]));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
    return 255;
  }
}

// The pool under stalls, competing callers, forks and a lack of threads.

#include "tools/engine/threads/thread_pool.h"

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <iostream>
#include <mutex>
#include <thread>
#include <vector>

#include "tools/kernels/cpu.h"

namespace graphpress {
namespace {

constexpr int kTasks = 48;
constexpr std::chrono::seconds kPatience(60);  // Only a failure waits this long.

struct Stall {
  void Run(int task, int thread) {
    std::unique_lock<std::mutex> lock(mutex);
    if (thread == slow_thread) {
      ++slow_tasks;
      changed.notify_all();
      Await(lock, [&] { return finished == kTasks - 1; });
    } else {
      Await(lock, [&] { return slow_tasks > 0; });
    }
    ++runs[task], ++finished;
    changed.notify_all();
  }

  template <typename Ready>
  void Await(std::unique_lock<std::mutex>& lock, Ready ready) {
    if (!gave_up && !changed.wait_for(lock, kPatience, ready)) gave_up = true;
  }

  int slow_thread;
  int slow_tasks = 0, finished = 0;
  bool gave_up = false;
  std::vector<int> runs = std::vector<int>(kTasks);
  std::mutex mutex;
  std::condition_variable changed;
};

// However slow one thread is, the others take its tasks. Here it stalls until they have done so.
bool OthersRelieve(int slow_thread, int threads) {
  Stall stall = {slow_thread}, *pointer = &stall;
  const TaskFunction run = [](const void* context, int task, int thread) {
    (*static_cast<Stall* const*>(context))->Run(task, thread);
  };
  RunTasks(threads, kTasks, run, &pointer);
  return !stall.gave_up && stall.slow_tasks == 1 && stall.runs == std::vector<int>(kTasks, 1);
}

// The worker stops with three eighths of its share left, just as the caller finishes. Returns the
// first task that the caller then took from it, or 0.
int TaskTakenFromLaggard(std::chrono::milliseconds wait) {
  constexpr int kShare = kTasks / 2, kStop = kTasks - 3 * kShare / 8 - 1;
  static std::atomic<bool> has_stopped;
  static std::atomic<int> taken;
  has_stopped = false, taken = 0;
  const TaskFunction run = [](const void* context, int task, int thread) {
    const auto await = [](const auto& happened, std::chrono::milliseconds limit) {
      const auto deadline = std::chrono::steady_clock::now() + limit;
      while (!happened && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
    };
    if (task == 0) await(has_stopped, kPatience);
    if (task >= kShare && thread == 0 && !taken) taken = task;
    if (task != kStop) return;
    has_stopped = true;
    await(taken, *static_cast<const std::chrono::milliseconds*>(context));
  };
  RunTasks(2, kTasks, run, &wait);
  return taken;
}

// One such lag may come from cold caches, which help would keep cold. A slow core lags each time.
bool OnlyASteadyLagGetsHelp() {
  if (!kCoresMayDiffer && TaskTakenFromLaggard(std::chrono::milliseconds(50))) return false;
  for (int round = 0; round < 100; ++round) {
    if (const int task = TaskTakenFromLaggard(std::chrono::milliseconds(50))) {
      return task == kTasks - 1;
    }
  }
  return false;
}

// After a brief call and a pause, a call of the same kind gets workers later, and any other at
// once.
bool LongCallGetsWorkers(uint64_t kind) {
  constexpr std::chrono::milliseconds kPause(5);
  static_cast<void>(CallInProgress(2, 1));
  std::this_thread::sleep_for(kPause);
  const CallInProgress long_call(2, kind);
  if (kind == 1) std::this_thread::sleep_for(kPause);
  return OthersRelieve(1, 2);
}

// Plain ints, so that ThreadSanitizer sees any task or call that is not ordered after the last.
bool EachTaskRunsOnce(int rounds) {
  struct Counts {
    std::vector<int> by_task, by_thread;
  };
  const TaskFunction run = [](const void* context, int task, int thread) {
    Counts& counts = **static_cast<Counts* const*>(context);
    ++counts.by_task[task], ++counts.by_thread.at(thread);
  };
  for (int round = 0; round < rounds; ++round) {
    const int tasks = round * 7 % 40, threads = 1 + round % 5;
    Counts counts = {std::vector<int>(tasks), std::vector<int>(threads)}, *pointer = &counts;
    RunTasks(threads, tasks, run, &pointer);
    if (counts.by_task != std::vector<int>(tasks, 1)) return false;
    if (round % 50 == 49)
      std::this_thread::sleep_for(std::chrono::milliseconds(2));  // Workers sleep.
  }
  return true;
}

// Each step reads what all parts wrote in the last one, also with more parts than threads.
bool StepsRunInOrder(int rounds) {
  constexpr int kSteps = 9;
  using Counts = std::vector<std::vector<int>>;
  const StepFunction run = [](const void* context, int part, int step, int) {
    Counts& counts = **static_cast<Counts* const*>(context);
    counts[step + 1][part] += *std::min_element(counts[step].begin(), counts[step].end()) + 1;
  };
  for (int round = 0; round < rounds; ++round) {
    const int parts = 1 + round % 4, threads = 1 + round % 5;
    Counts counts(kSteps + 1, std::vector<int>(parts)), *pointer = &counts;
    RunSteps(threads, parts, kSteps, run, &pointer);
    if (counts.back() != std::vector<int>(parts, kSteps)) return false;
  }
  return true;
}

bool CallersCompete() {
  std::atomic<bool> sound = true;
  std::vector<std::thread> callers;
  for (int i = 0; i < 8; ++i)
    callers.emplace_back([&] {
      if (!EachTaskRunsOnce(2000) || !StepsRunInOrder(200)) sound = false;
    });
  for (std::thread& caller : callers) caller.join();
  return sound;
}

template <typename Check>
bool HoldsInChild(const Check& check) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(2 * kPatience.count());
    _exit(!check());
  }
  int status = -1;
  return waitpid(child, &status, 0) == child && status == 0;
}

// The fork comes while another thread holds the pool. The child must get workers of its own.
bool ForkedChildWorks() {
  static std::atomic<bool> holds = false, forked = false;
  const TaskFunction hold = [](const void*, int, int) {
    for (holds = true; !forked;) std::this_thread::yield();
  };
  std::thread holder(RunTasks, 2, 2, hold, nullptr);
  while (!holds) std::this_thread::yield();
  const bool works = HoldsInChild([] { return OthersRelieve(1, 3); });
  forked = true;
  holder.join();
  return works;
}

bool WorksWithoutNewThreads() {
  constexpr uid_t kNobody = 65534;  // The limit does not bind root.
  const rlimit none = {0, 0};
  [[maybe_unused]] const bool was_root = setuid(kNobody) == 0;
  return setrlimit(RLIMIT_NPROC, &none) == 0 && EachTaskRunsOnce(20);
}

}  // namespace
}  // namespace graphpress

int main() {
  using namespace graphpress;
  int failures = 0;
  const auto expect = [&](bool holds, const char* what) {
    std::cout << (holds ? "ok: " : "FAILED: ") << what << std::endl;
    failures += !holds;
  };
  expect(OnlyASteadyLagGetsHelp(), "a steady lag");
  for (int threads = 2; threads <= 4; ++threads) {
    for (int slow = 0; slow < threads; ++slow)
      expect(OthersRelieve(slow, threads), "a slow thread");
  }
  expect(LongCallGetsWorkers(1), "a long call after a brief one");
  expect(LongCallGetsWorkers(2), "another kind of call after a brief one");
  expect(StepsRunInOrder(2000), "steps");
  expect(CallersCompete(), "eight callers");
#ifndef GRAPHPRESS_WITHOUT_FORKS
  expect(ForkedChildWorks(), "a fork");
  expect(HoldsInChild(WorksWithoutNewThreads), "no new threads");
#endif
  return failures != 0;
}

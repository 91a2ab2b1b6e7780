#include "tools/engine/threads/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "tools/engine/threads/cpu_quota.h"
#include "tools/engine/threads/denormals.h"
#include "tools/kernels/buffer.h"
#include "tools/kernels/cpu.h"

namespace graphpress {
namespace {

using Clock = std::chrono::steady_clock;

// Bridges the gap between layers, and between calls in a loop; waking a thread costs a tenth of it.
constexpr std::chrono::microseconds kSpinTime(500);
// A worker that has slept starts late and with cold caches, so it cannot shorten such a call.
constexpr std::chrono::microseconds kBriefCall(600);

void Pause() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
  asm volatile("yield");
#endif
}

// Returns whether `ready` came true within kSpinTime, and while `is_likely`.
template <typename Ready, typename IsLikely>
bool SpinUntil(Ready ready, IsLikely is_likely) {
  if (ready()) return true;
  const auto deadline = Clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
      Pause();
    }
    std::this_thread::yield();  // With more threads than cores, we may be in another's way.
  } while (is_likely() && Clock::now() < deadline);
  return false;
}

// Tells whether more tasks are likely soon: during a call, and between calls that come in a loop.
class alignas(kCacheLineBytes) Demand {
 public:
  void BeginCall(uint64_t kind) {
    if (calls_++) return;
    const Clock::time_point now = Clock::now(), last_end = last_end_;
    is_in_loop_ = now - last_end < kSpinTime;
    const bool is_alike = kind_.exchange(kind) == kind;
    seems_brief_ = !is_in_loop_ && is_alike && last_end - start_.load() < kBriefCall;
    start_ = now;
  }
  void EndCall() { last_end_ = Clock::now(), --calls_; }
  bool IsLikely() const { return calls_ > 0 || is_in_loop_; }

  // A call like the last one is taken to be as brief, until it has lasted longer.
  bool RepaysWaking() const { return !seems_brief_ || Clock::now() - start_.load() > kBriefCall; }

 private:
  std::atomic<int> calls_{0};
  std::atomic<bool> is_in_loop_{true}, seems_brief_{false};
  std::atomic<uint64_t> kind_{0};
  std::atomic<Clock::time_point> start_{Clock::time_point()};
  std::atomic<Clock::time_point> last_end_{Clock::time_point()};
};

struct Job {
  TaskFunction function;
  const void* context;
  int threads;
};

// How far a thread is behind another that has finished its share. One task shows nothing.
enum class Lag { kUnknown, kSmall, kLarge };

// One thread's part of a job. Any of the job's threads may take tasks from it, so the caller never
// waits for a worker that has not started.
//
// Passing a cache line between cores can take as long as a small task. So this one line carries the
// job to its thread, and the news that it is done back to the caller.
class alignas(2 * kCacheLineBytes) Share {  // CPUs fetch lines in pairs.
 public:
  void Offer(const Job& job, int first, int end) {
    function_ = job.function, first_ = first;
    end_.store(end, std::memory_order_relaxed);
    context_.store(job.context, std::memory_order_relaxed);
    unfinished_.store(end - first, std::memory_order_relaxed);
    const int16_t size = std::min<int>(end - first, INT16_MAX);
    untaken_.store({end - first, int16_t(job.threads), size}, std::memory_order_release);
  }

  // Runs tasks until all are taken. Returns the job's count of threads, or 0 if it got no task.
  // Helpers start at the far end, so a slow owner gives up the same rows in every layer.
  int Drain(int thread, bool is_owner) {
    int threads = 0, finished = 0;
    // A thread that comes late may find a later job here, which has no room for it.
    for (Untaken seen = untaken_.load(std::memory_order_relaxed);
         seen.tasks && thread < seen.threads;) {
      if (!untaken_.compare_exchange_weak(seen, {seen.tasks - 1, seen.threads, seen.size},
                                          std::memory_order_acquire)) {
        continue;
      }
      const int task =
          is_owner ? first_ + finished : end_.fetch_sub(1, std::memory_order_relaxed) - 1;
      function_(context_.load(std::memory_order_relaxed), task, thread);
      threads = seen.threads, ++finished;
      seen = untaken_.load(std::memory_order_relaxed);
    }
    if (finished) unfinished_.fetch_sub(finished, std::memory_order_release);
    return threads;
  }

  // For any thread but the owner.
  Lag Help(int thread, bool is_fast) {
    const Untaken seen = untaken_.load(std::memory_order_relaxed);
    if (seen.tasks > ReservedTasks(seen.size, is_fast)) Drain(thread, false);
    if (seen.size == 1) return Lag::kUnknown;
    return seen.tasks > ReservedTasks(seen.size, true) ? Lag::kLarge : Lag::kSmall;
  }

  // What a task captures lies just above the context, on the caller's stack. Following the
  // references would fetch those lines one after another.
  void PrefetchContext() const {
    constexpr int kLines = 6;
    const auto context = reinterpret_cast<uintptr_t>(context_.load(std::memory_order_relaxed));
    for (int line = 0; line < kLines; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(context + line * kCacheLineBytes));
    }
  }

  bool HasTasks() const { return untaken_.load().tasks; }
  bool IsDone() const { return !unfinished_.load(std::memory_order_acquire); }

 private:
  struct alignas(8) Untaken {
    int32_t tasks;
    int16_t threads, size;
  };

  std::atomic<Untaken> untaken_{Untaken{}};
  std::atomic<int> unfinished_{0};
  std::atomic<int> end_{0};  // Of the tasks that no helper has taken.
  // These hold still while a task that was taken is unfinished.
  int first_;
  TaskFunction function_;
  std::atomic<const void*> context_{nullptr};
};

class Pool {
 public:
  Demand& demand() { return demand_; }

  bool TryRun(int threads, int count, TaskFunction function, const void* context) {
    if (!demand_.RepaysWaking()) return false;
    const std::unique_lock<std::mutex> lock(in_use_, std::try_to_lock);
    if (!lock) return false;
    while (static_cast<int>(workers_.size()) < threads - 1 && StartWorker()) {
    }
    threads = std::min<int>(threads, workers_.size() + 1);
    for (int thread = threads - 1; thread >= 0; --thread) {
      shares_[thread].Offer({function, context, threads}, int64_t{count} * thread / threads,
                            int64_t{count} * (thread + 1) / threads);
    }
    // Either a worker sees its share before it sleeps, or this sees that it sleeps.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    for (int i = 0; i < threads - 1; ++i) workers_[i]->Wake();
    shares_[0].Drain(0, true);
    HelpOthers(0, threads, callers_leads_);
    for (int thread = 0; thread < threads; ++thread) {
      while (!SpinUntil([&] { return shares_[thread].IsDone(); }, [] { return true; })) {
      }
    }
    return true;
  }

 private:
  class alignas(kCacheLineBytes) Worker {
   public:
    void Wake() {
      if (!asleep_) return;
      const std::lock_guard<std::mutex> lock(mutex_);
      wake_.notify_one();
    }

    void Await(const Share& share, const Demand& demand) {
      // Even if others have taken the share by the time it wakes, it spins again: more is likely.
      while (!SpinUntil([&] { return share.HasTasks(); }, [&] { return demand.IsLikely(); })) {
        std::unique_lock<std::mutex> lock(mutex_);
        asleep_ = true;
        // A wait without a limit would need the libstdc++ of GCC 12, which RHEL 9 lacks.
        if (!share.HasTasks()) wake_.wait_for(lock, std::chrono::hours(24));
        asleep_ = false;
      }
    }

   private:
    std::atomic<bool> asleep_{false};
    std::mutex mutex_;
    std::condition_variable wake_;
  };

  // Returns false if the system has no thread to give. The work then goes to those that exist.
  bool StartWorker() {
    workers_.reserve(kMaxThreads);
    auto worker = std::make_unique<Worker>();
    try {
      std::thread runner(&Pool::Serve, this, worker.get(), workers_.size() + 1);
      pthread_setname_np(runner.native_handle(), "graphpress");
      runner.detach();
    } catch (const std::system_error&) {
      return false;
    }
    workers_.push_back(std::move(worker));
    return true;
  }

  void Serve(Worker* worker, int thread) {
    const DenormalsAsZero mode;
    Share& own = shares_[thread];
    for (int leads = 0;;) {
      worker->Await(own, demand_);
      own.PrefetchContext();
      HelpOthers(thread, own.Drain(thread, true), leads);
    }
  }

  // `leads` counts the latest jobs in a row in which this thread was well ahead of another.
  void HelpOthers(int thread, int threads, int& leads) {
    constexpr int kLeadsOfFastCore = 3;
    Lag most = Lag::kUnknown;
    for (int i = 1; i < threads && !shares_[thread].HasTasks(); ++i) {
      const bool is_fast = kCoresMayDiffer || leads == kLeadsOfFastCore;
      most = std::max(most, shares_[(thread + i) % threads].Help(thread, is_fast));
    }
    if (most == Lag::kUnknown) return;
    leads = most == Lag::kLarge ? std::min(leads + 1, kLeadsOfFastCore) : 0;
  }

  Demand demand_;
  std::mutex in_use_;
  int callers_leads_ = 0;
  std::vector<std::unique_ptr<Worker>> workers_;
  Share shares_[kMaxThreads];
};

// Never destroyed, since its workers last as long as the process. A fork copies none of them, and
// may copy a held lock, so a child starts afresh. It is made at load, where no fork can interrupt.
Pool* process_pool = [] {
  alignas(Pool) static char storage[sizeof(Pool)];
  pthread_atfork(nullptr, nullptr, [] { new (storage) Pool; });
  return new (storage) Pool;
}();

// Each part has a task, which takes it through all steps. A task also takes the steps that others
// leave, so it never waits for a thread that has not started.
struct Lockstep {
  // On lines of their own, since only the second passes between cores in each step.
  struct Progress {
    alignas(2 * kCacheLineBytes) std::atomic<int> taken{0};
    alignas(2 * kCacheLineBytes) std::atomic<int> done{0};
  };

  bool TryStep(int part, int step, int thread) const {
    int expected = step;
    if (!progress[part].taken.compare_exchange_strong(expected, step + 1)) return false;
    function(context, part, step, thread);
    progress[part].done.store(step + 1, std::memory_order_release);
    return true;
  }

  void Run(int own, int thread) const {
    constexpr int kPatience = 256;
    bool has_helped = true;
    for (int step = 0; step < steps; ++step) {
      TryStep(own, step, thread);
      const int patience = std::exchange(has_helped, false) ? 0 : kPatience;
      for (int part = 0; part < parts; ++part) {
        const auto is_done = [&] {
          return progress[part].done.load(std::memory_order_acquire) > step;
        };
        for (int i = 0; i < patience && !is_done(); ++i) Pause();
        if (!is_done()) has_helped |= TryStep(part, step, thread);
        while (!SpinUntil(is_done, [] { return true; })) {
        }
      }
    }
  }

  int parts, steps;
  StepFunction function;
  const void* context;
  std::unique_ptr<Progress[]> progress{new Progress[parts]};
};

// Read once, at load, since ops ask on every call.
const int cpu_quota = CpuQuota("/proc/self");

}  // namespace

int UsableCpuCount() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return std::min(CPU_COUNT(&cpus), cpu_quota);
  return std::clamp<int>(std::thread::hardware_concurrency(), 1, cpu_quota);
}

CallInProgress::CallInProgress(int threads, uint64_t kind)
    : has_workers_(threads > 1 && process_pool) {
  if (has_workers_) process_pool->demand().BeginCall(kind);
}

CallInProgress::~CallInProgress() {
  if (has_workers_) process_pool->demand().EndCall();
}

void RunTasks(int threads, int count, TaskFunction function, const void* context) {
  threads = std::min({threads, count, kMaxThreads});
  if (threads > 1 && process_pool && process_pool->TryRun(threads, count, function, context))
    return;
  for (int task = 0; task < count; ++task) function(context, task, 0);
}

void RunSteps(int threads, int parts, int steps, StepFunction function, const void* context) {
  if (parts == 1) {
    for (int step = 0; step < steps; ++step) function(context, 0, step, 0);
    return;
  }
  const Lockstep lockstep = {parts, steps, function, context};
  const TaskFunction run = [](const void* shared, int part, int thread) {
    static_cast<const Lockstep*>(shared)->Run(part, thread);
  };
  RunTasks(threads, parts, run, &lockstep);
}

}  // namespace graphpress

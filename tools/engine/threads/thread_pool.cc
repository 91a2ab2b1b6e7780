#include "tools/engine/threads/thread_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "tools/engine/threads/cpu_quota.h"
#include "tools/engine/threads/denormals.h"
#include "tools/kernels/buffer.h"

namespace graphpress {
namespace {

using Clock = std::chrono::steady_clock;

// Bridges the gap between layers, and between calls in a loop; waking a thread costs a tenth of it.
constexpr std::chrono::microseconds kSpinTime(500);

// Returns whether `ready` came true within kSpinTime, and while `is_likely`.
template <typename Ready, typename IsLikely>
bool SpinUntil(Ready ready, IsLikely is_likely) {
  if (ready()) return true;
  const auto deadline = Clock::now() + kSpinTime;
  do {
    for (int i = 0; i < 256; ++i) {
      if (ready()) return true;
#ifdef __x86_64__
      __builtin_ia32_pause();
#elif defined(__aarch64__) || defined(__arm__)
      asm volatile("yield");
#endif
    }
    std::this_thread::yield();  // With more threads than cores, we may be in another's way.
  } while (is_likely() && Clock::now() < deadline);
  return false;
}

// Tells whether more tasks are likely soon: during a call, and between calls that come in a loop.
class alignas(kCacheLineBytes) Demand {
 public:
  void BeginCall() {
    if (calls_++ == 0) is_in_loop_ = Clock::now() - last_end_.load() < kSpinTime;
  }
  void EndCall() { last_end_ = Clock::now(), --calls_; }
  bool IsLikely() const { return calls_ > 0 || is_in_loop_; }

 private:
  std::atomic<int> calls_{0};
  std::atomic<bool> is_in_loop_{true};
  std::atomic<Clock::time_point> last_end_{Clock::time_point()};
};

class Pool {
 public:
  Demand& demand() { return demand_; }

  bool TryRun(int threads, int count, TaskFunction function, const void* context) {
    const std::unique_lock<std::mutex> lock(in_use_, std::try_to_lock);
    if (!lock) return false;
    while (static_cast<int>(workers_.size()) < threads - 1 && StartWorker()) {
    }
    threads = std::min<int>(threads, workers_.size() + 1);
    const Job job = {function, context, threads};
    for (int thread = 0; thread < threads; ++thread) {
      shares_[thread].next.store(int64_t{count} * thread / threads, std::memory_order_relaxed);
      shares_[thread].end = int64_t{count} * (thread + 1) / threads;
    }
    for (int i = 0; i < threads - 1; ++i) workers_[i]->Offer(job);
    TakeTasks(job, 0);
    for (int i = 0; i < threads - 1; ++i) workers_[i]->Collect();
    return true;
  }

 private:
  struct Job {
    TaskFunction function;
    const void* context;
    int threads;
  };

  struct alignas(kCacheLineBytes) Share {
    std::atomic<int> next;
    int end;
  };

  // The caller never waits for a worker that has not started: it withdraws the offer instead.
  struct alignas(kCacheLineBytes) Worker {
    enum State { kIdle, kOffered, kWorking };

    void Offer(const Job& offered) {
      job = offered;
      state = kOffered;
      if (!asleep) return;
      const std::lock_guard<std::mutex> lock(mutex);
      wake.notify_one();
    }

    void Collect() {
      State offered = kOffered;
      if (state.compare_exchange_strong(offered, kIdle)) return;
      while (!SpinUntil([&] { return state == kIdle; }, [] { return true; })) {
      }
    }

    void Accept(const Demand& demand) {
      for (State offered = kOffered; !state.compare_exchange_strong(offered, kWorking);
           offered = kOffered) {
        if (SpinUntil([&] { return state == kOffered; }, [&] { return demand.IsLikely(); }))
          continue;
        std::unique_lock<std::mutex> lock(mutex);
        asleep = true;
        // No loop: after a withdrawn offer more are likely, so it spins again.
        // A wait without a limit would need the libstdc++ of GCC 12, which RHEL 9 lacks.
        if (state != kOffered) wake.wait_for(lock, std::chrono::hours(24));
        asleep = false;
      }
    }

    std::atomic<State> state{kIdle};
    std::atomic<bool> asleep{false};
    Job job;  // It shares a cache line with the state, and so arrives with it.
    std::mutex mutex;
    std::condition_variable wake;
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
    while (true) {
      worker->Accept(demand_);
      TakeTasks(worker->job, thread);
      worker->state = Worker::kIdle;
    }
  }

  void TakeTasks(const Job job, int thread) {
    for (int i = 0; i < job.threads; ++i) {
      Share& share = shares_[(thread + i) % job.threads];
      for (int task; (task = share.next.fetch_add(1, std::memory_order_relaxed)) < share.end;) {
        job.function(job.context, task, thread);
      }
    }
  }

  Demand demand_;
  std::mutex in_use_;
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

// Read once, at load, since ops ask on every call.
const int cpu_quota = CpuQuota("/proc/self");

}  // namespace

int UsableCpuCount() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return std::min(CPU_COUNT(&cpus), cpu_quota);
  return std::clamp<int>(std::thread::hardware_concurrency(), 1, cpu_quota);
}

CallInProgress::CallInProgress(int threads) : has_workers_(threads > 1 && process_pool) {
  if (has_workers_) process_pool->demand().BeginCall();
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

}  // namespace graphpress

#include "tools/engine/program.h"

#include <algorithm>

namespace graphpress {

void Program::Run(const Call& call) const {
  constexpr size_t kMaxIdleSchedules = 8;
  std::list<Schedule> taken;
  std::unique_lock<std::mutex> lock(mutex_);
  const auto found = std::find_if(idle_.begin(), idle_.end(),
                                  [&](const Schedule& schedule) { return schedule.Suits(call); });
  if (found != idle_.end()) taken.splice(taken.begin(), idle_, found);
  lock.unlock();

  if (taken.empty()) taken.emplace_back(network_, call);
  taken.front().Run(call);

  lock.lock();
  idle_.splice(idle_.begin(), taken);
  // The oldest is freed once the lock is open.
  if (idle_.size() > kMaxIdleSchedules) taken.splice(taken.begin(), idle_, std::prev(idle_.end()));
}

}  // namespace graphpress

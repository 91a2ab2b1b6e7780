// The engine's entry point: a network that any number of threads can call, with any shapes.

#ifndef GRAPHPRESS_TOOLS_ENGINE_PROGRAM_H_
#define GRAPHPRESS_TOOLS_ENGINE_PROGRAM_H_

#include <list>
#include <mutex>

#include "tools/engine/schedule.h"

namespace graphpress {

class Program {
 public:
  explicit Program(Network network) : network_(std::move(network)) {}

  void Run(const Call& call) const;

 private:
  Network network_;
  mutable std::mutex mutex_;
  mutable std::list<Schedule> idle_;  // The most recently used is first.
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_PROGRAM_H_

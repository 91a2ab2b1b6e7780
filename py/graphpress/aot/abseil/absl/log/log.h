// XLA's runtime logs only before it aborts.

#ifndef GRAPHPRESS_AOT_ABSL_LOG_LOG_H_
#define GRAPHPRESS_AOT_ABSL_LOG_LOG_H_

#include <cstdlib>
#include <iostream>

namespace absl {

// Aborts at the end of the statement, once the rest of the message is written.
struct LogFATAL {
  [[noreturn]] ~LogFATAL() {
    std::cerr << std::endl;
    std::abort();
  }
  std::ostream& At(const char* file, int line) { return std::cerr << file << ':' << line << ": "; }
};

}  // namespace absl

#define LOG(severity) ::absl::Log##severity().At(__FILE__, __LINE__)

#endif  // GRAPHPRESS_AOT_ABSL_LOG_LOG_H_

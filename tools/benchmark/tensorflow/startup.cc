// What must happen before TensorFlow's libraries initialize, which they do before main.

#include <fcntl.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "tools/benchmark/flags.h"

namespace graphpress {
namespace {

constexpr char kLogLevel[] = "TF_CPP_MIN_LOG_LEVEL";
constexpr char kQuiet[] = "3";

int saved_stderr = -1;

// The notice about oneDNN ignores the log level.
void SilenceStderr() {
  saved_stderr = dup(STDERR_FILENO);
  const int nowhere = open("/dev/null", O_WRONLY);
  dup2(nowhere, STDERR_FILENO);
  close(nowhere);
}

// A program's own constructors run after those of its libraries.
__attribute__((constructor)) void RestoreStderr() {
  if (saved_stderr < 0) return;
  dup2(saved_stderr, STDERR_FILENO);
  close(saved_stderr);
}

// The C++ runtime is not ready here, so this keeps to plain C.
void BeforeTensorFlow(int argc, char** argv, char** environment) {
  if (AsksForHelp(argc, argv)) _exit(write(STDOUT_FILENO, kUsage, std::strlen(kUsage)) < 0);

  environ = environment;  // The C library sets it only later.
  if (std::strcmp(std::getenv(kLogLevel), kQuiet) == 0) SilenceStderr();
}

__attribute__((section(".preinit_array"), used)) const auto kHook = BeforeTensorFlow;

}  // namespace
}  // namespace graphpress

// Turns TensorFlow's log off unless the user set a level, so that an error is one line.
// TensorFlow reads the level as it loads. setenv cannot come before that, because the C library
// resets the environment after the hook above. So this takes the place of the C library's getenv.
extern "C" char* getenv(const char* name) noexcept {
  char* value = secure_getenv(name);
  if (value || std::strcmp(name, graphpress::kLogLevel) != 0) return value;
  return const_cast<char*>(graphpress::kQuiet);
}

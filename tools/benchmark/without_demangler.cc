// The C++ library needs its demangler only to name the type of an uncaught exception, and prints
// the mangled name if that fails. This stand-in keeps the real one out of a phone's program.

#include <cstddef>

extern "C" char* __cxa_demangle(const char*, char*, size_t*, int* status) {
  constexpr int kInvalidName = -2;
  if (status) *status = kInvalidName;
  return nullptr;
}

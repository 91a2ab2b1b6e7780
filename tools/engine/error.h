#ifndef GRAPHPRESS_TOOLS_ENGINE_ERROR_H_
#define GRAPHPRESS_TOOLS_ENGINE_ERROR_H_

#include <sstream>
#include <stdexcept>

namespace graphpress {

// Throws the parts as one message. Whoever embeds the engine catches std::exception.
template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw std::runtime_error(message.str());
}

template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) Fail(parts...);
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_ERROR_H_

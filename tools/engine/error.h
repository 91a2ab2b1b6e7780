#ifndef GRAPHPRESS_TOOLS_ENGINE_ERROR_H_
#define GRAPHPRESS_TOOLS_ENGINE_ERROR_H_

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace graphpress {

// Names come from files, and may hold line breaks or a terminal's commands.
template <typename... Parts>
std::string OneLine(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  std::string line = message.str();
  std::replace_if(line.begin(), line.end(), [](unsigned char letter) { return letter < ' '; }, ' ');
  return line;
}

// Whoever embeds the engine catches std::exception.
template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  throw std::runtime_error(OneLine(parts...));
}

template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) Fail(parts...);
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_ERROR_H_

// Errors are exceptions with a message of one line. Whoever embeds the engine catches them.

#ifndef GRAPHPRESS_TOOLS_GRAPHDEF_ERROR_H_
#define GRAPHPRESS_TOOLS_GRAPHDEF_ERROR_H_

#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace graphpress {

// The graph is sound, but has ops that the engine lacks.
struct Unsupported : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Text, a number or a shape in a message. It is formatted only if the message is needed.
class MessagePart {
 public:
  MessagePart(const char* text) : MessagePart(std::string_view(text)) {}
  MessagePart(const std::string& text) : MessagePart(std::string_view(text)) {}
  MessagePart(std::string_view text) : kind_(kText), text_(text) {}
  MessagePart(const std::vector<int64_t>& shape) : kind_(kShape), shape_(&shape) {}
  MessagePart(double number) : kind_(kReal), real_(number) {}
  template <typename Whole, typename = std::enable_if_t<std::is_integral_v<Whole>>>
  MessagePart(Whole number) : kind_(kWhole), whole_(number) {}

  std::string ToString() const;

 private:
  enum { kText, kShape, kReal, kWhole } kind_;
  union {
    std::string_view text_;
    const std::vector<int64_t>* shape_;
    double real_;
    int64_t whole_;
  };
};

// Names come from files, so line breaks and a terminal's commands become spaces.
std::string JoinInOneLine(std::initializer_list<MessagePart> parts);
[[noreturn, gnu::cold]] void FailWith(std::initializer_list<MessagePart> parts);

template <typename... Parts>
std::string OneLine(const Parts&... parts) {
  return JoinInOneLine({parts...});
}

template <typename... Parts>
[[noreturn]] void Fail(const Parts&... parts) {
  FailWith({parts...});
}

template <typename... Parts>
void Require(bool condition, const Parts&... parts) {
  if (!condition) FailWith({parts...});
}

// Throws the exception that is being handled, with the node's name before its message.
[[noreturn]] void RethrowAtNode(const std::string& name);

// Runs `action`, and adds the node's name to any error.
template <typename Action>
auto AtNode(const std::string& name, const Action& action) {
  try {
    return action();
  } catch (...) {
    RethrowAtNode(name);
  }
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_GRAPHDEF_ERROR_H_

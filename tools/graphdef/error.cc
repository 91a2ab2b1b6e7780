#include "tools/graphdef/error.h"

#include <algorithm>
#include <cstdio>

#include "tools/kernels/memory_limit.h"

namespace graphpress {

std::string MessagePart::ToString() const {
  if (kind_ == kText) return std::string(text_);
  if (kind_ == kWhole) return std::to_string(whole_);
  if (kind_ == kReal) {
    char digits[32];
    std::snprintf(digits, sizeof digits, "%g", real_);
    return digits;
  }
  std::string sizes;
  for (int64_t size : *shape_) sizes += (sizes.empty() ? "" : ",") + std::to_string(size);
  return "[" + sizes + "]";
}

std::string JoinInOneLine(std::initializer_list<MessagePart> parts) {
  std::string line;
  for (const MessagePart& part : parts) line += part.ToString();
  std::replace_if(line.begin(), line.end(), [](unsigned char letter) { return letter < ' '; }, ' ');
  return line;
}

void FailWith(std::initializer_list<MessagePart> parts) {
  throw std::runtime_error(JoinInOneLine(parts));
}

void RethrowAtNode(const std::string& name) {
  const auto named = [&](const char* message) { return OneLine("node '", name, "': ", message); };
  try {
    throw;
  } catch (const OutOfMemory& error) {
    throw OutOfMemory(named(error.what()));
  } catch (const std::bad_alloc&) {
    throw OutOfMemory(named(OutOfMemory::kMessage));
  } catch (const std::runtime_error& error) {
    throw std::runtime_error(named(error.what()));
  }
}

}  // namespace graphpress

// The status that a convolution's threads pass on.

#ifndef GRAPHPRESS_AOT_ABSL_STATUS_STATUS_H_
#define GRAPHPRESS_AOT_ABSL_STATUS_STATUS_H_

#include <memory>
#include <string>
#include <string_view>

namespace absl {

class Status {
 public:
  bool ok() const { return !error_; }
  std::string_view message() const { return ok() ? std::string_view() : *error_; }
  void Update(const Status& other) {
    if (ok()) error_ = other.error_;
  }

 private:
  friend Status InternalError(std::string_view message);
  std::shared_ptr<const std::string> error_;
};

inline Status OkStatus() { return {}; }

inline Status InternalError(std::string_view message) {
  Status status;
  status.error_ = std::make_shared<std::string>(message);
  return status;
}

}  // namespace absl

#endif  // GRAPHPRESS_AOT_ABSL_STATUS_STATUS_H_

// A tensor whose values never change, with the packed forms that layers have made of it.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_CONSTANT_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_CONSTANT_H_

#include <atomic>
#include <functional>
#include <memory>

#include "tools/graphdef/tensor.h"
#include "tools/kernels/buffer.h"
#include "tools/kernels/formats.h"

namespace graphpress {

// All threads, shapes and readers of a constant share its forms. It takes no lock, so a forked
// child can always use it.
class Constant {
 public:
  explicit Constant(const Tensor& view) : tensor_{view.type, view.shape, view.data} {}
  Constant(DataType type, const Shape& shape);  // Its data is for the caller to write.
  Constant(const Constant&) = delete;
  ~Constant();

  static std::shared_ptr<Constant> CopyOf(const Tensor& tensor);

  // A view's data may be unaligned.
  const Tensor& tensor() const { return tensor_; }
  bool is_view() const { return !storage_.data(); }

  // The values, aligned and with room to overread.
  void* AlignedData() const;

  // Calls `pack` only if no form has this format and layout yet. A layout is any numbers that
  // the packing depends on.
  const Buffer& Packed(WeightFormat format, const Shape& layout,
                       const std::function<Buffer()>& pack) const;

 private:
  struct Form {
    WeightFormat format;
    Shape layout;
    Buffer buffer;
    Form* next;
  };

  Tensor tensor_;
  Buffer storage_;
  mutable std::atomic<Form*> forms_{nullptr};
};

using SharedConstant = std::shared_ptr<const Constant>;

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_CONSTANT_H_

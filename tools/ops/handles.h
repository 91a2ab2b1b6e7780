// Owners for the objects of TensorFlow's C API.

#ifndef GRAPHPRESS_TOOLS_OPS_HANDLES_H_
#define GRAPHPRESS_TOOLS_OPS_HANDLES_H_

#include <memory>
#include <string_view>

#include "tensorflow/c/tf_buffer.h"
#include "tensorflow/c/tf_status.h"
#include "tensorflow/c/tf_tensor.h"
#include "tools/graphdef/error.h"
#include "tools/graphdef/tensor.h"

namespace graphpress {

template <typename T, void (*kDelete)(T*)>
struct Deleter {
  void operator()(T* object) const { kDelete(object); }
};

template <typename T, void (*kDelete)(T*)>
using Handle = std::unique_ptr<T, Deleter<T, kDelete>>;

using BufferHandle = Handle<TF_Buffer, TF_DeleteBuffer>;
using TensorHandle = Handle<TF_Tensor, TF_DeleteTensor>;

class Status {
 public:
  operator TF_Status*() const { return status_.get(); }

  // Throws the first line of an error, after `context`.
  void Check(std::string_view context = "") const {
    if (TF_GetCode(*this) == TF_OK) return;
    const std::string_view message = TF_Message(*this);
    Fail(context, message.substr(0, message.find('\n')));
  }

 private:
  Handle<TF_Status, TF_DeleteStatus> status_{TF_NewStatus()};
};

inline std::string_view View(const TF_Buffer& buffer) {
  return {static_cast<const char*>(buffer.data), buffer.length};
}

inline Shape ShapeOf(const TF_Tensor* tensor) {
  Shape shape(TF_NumDims(tensor));
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = TF_Dim(tensor, axis);
  return shape;
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_OPS_HANDLES_H_

#include "tools/engine/layers/constant.h"

#include <algorithm>
#include <utility>

namespace graphpress {

Constant::Constant(DataType type, const Shape& shape)
    : tensor_{type, shape}, storage_(tensor_.Bytes()) {
  tensor_.data = storage_.data();
}

Constant::~Constant() {
  for (Form* form = forms_; form;) delete std::exchange(form, form->next);
}

std::shared_ptr<Constant> Constant::CopyOf(const Tensor& tensor) {
  auto copy = std::make_shared<Constant>(tensor.type, tensor.shape);
  std::copy_n(tensor.As<char>(), tensor.Bytes(), copy->tensor_.As<char>());
  return copy;
}

void* Constant::AlignedData() const {
  if (!is_view()) return tensor_.data;
  return Packed(WeightFormat::kAligned, {}, [&] { return std::move(CopyOf(tensor_)->storage_); })
      .data();
}

const Buffer& Constant::Packed(WeightFormat format, const Shape& layout,
                               const std::function<Buffer()>& pack) const {
  std::unique_ptr<Form> made;
  // Threads that race each pack a copy, and all but the first drop theirs.
  for (Form* first = forms_;;) {
    for (const Form* form = first; form; form = form->next) {
      if (form->format == format && form->layout == layout) return form->buffer;
    }
    if (!made) made.reset(new Form{format, layout, pack(), nullptr});
    made->next = first;
    if (forms_.compare_exchange_strong(first, made.get())) return made.release()->buffer;
  }
}

}  // namespace graphpress

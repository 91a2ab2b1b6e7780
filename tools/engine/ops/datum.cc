#include "tools/engine/ops/datum.h"

#include <algorithm>

#include "tools/engine/layers/numbers.h"
#include "tools/graphdef/error.h"

namespace graphpress {

const Tensor& Datum::AsTensor() const {
  Require(kind != kUnset, "it needs a tensor of a branch that was not taken");
  Require(kind == kTensor, "it got a list or a variable in place of a tensor");
  return tensor;
}

struct Heap::Block {
  Block(Heap& heap, uint64_t bytes, bool allocates) : heap(heap), bytes(bytes) {
    MemoryLimit::Check(heap.live_bytes_ + bytes, MemoryLimit::DefaultBytes());
    allocates ? void(buffer = heap.TakeBuffer(bytes)) : MemoryLimit::Count(bytes);
    heap.live_bytes_ += bytes;
  }
  ~Block() {
    heap.live_bytes_ -= bytes;
    if (buffer.data() && bytes <= kMostSpareBytes) {
      heap.spares_[heap.next_spare_++ % kSpares] = {bytes, std::move(buffer)};
    }
  }

  Heap& heap;
  uint64_t bytes;
  Buffer buffer;
};

Buffer Heap::TakeBuffer(uint64_t bytes) {
  for (auto& [size, spare] : spares_) {
    if (size == bytes && spare.data()) return std::move(spare);
  }
  return Buffer(bytes);
}

void* Heap::Allocate(Datum& datum, DataType type, const Shape& shape) {
  auto block = std::make_shared<Block>(*this, ElementCount(shape) * ElementBytes(type), true);
  datum.kind = Datum::kTensor;
  datum.tensor.type = type, datum.tensor.shape = shape, datum.tensor.data = block->buffer.data();
  datum.tensor.outliers.by_part.clear(), datum.tensor.may_hold_outliers = false;
  datum.owner = std::move(block);
  return datum.tensor.data;
}

void Heap::Copy(const Tensor& tensor, Datum& datum) {
  std::copy_n(tensor.As<char>(), tensor.Bytes(),
              static_cast<char*>(Allocate(datum, tensor.type, tensor.shape)));
}

std::shared_ptr<void> Heap::Reserve(uint64_t bytes) {
  return std::make_shared<Block>(*this, bytes, false);
}

void List::Resize(Heap& heap, int64_t size) {
  constexpr int64_t kMaxItems = 10'000'000;
  Require(size >= 0 && size <= kMaxItems, "a list can have 0 to ", kMaxItems, " items, not ", size);
  if (size_t(size) > items.capacity() || !reservation) {
    const size_t capacity = std::max<size_t>(size, reservation ? 2 * items.capacity() : 0);
    reservation = heap.Reserve(uint64_t{capacity} * sizeof(Datum));
    items.reserve(capacity);
  }
  items.resize(size);
}

Datum& Invocation::operator[](size_t input) const {
  Require(input < inputs.size(), "it has too few inputs");
  return *inputs[input];
}

int64_t Invocation::Int(size_t input) const {
  const Tensor& tensor = (*this)[input].AsTensor();
  Require(tensor.Size() == 1, "input ", input, " must be one number");
  return IntAt(tensor, 0);
}

void Invocation::GiveInt(size_t output, DataType type, int64_t value) {
  heap.Allocate(outputs[output], type, {});
  StoreFrom(&value, 1, outputs[output].tensor, 0);
}

}  // namespace graphpress

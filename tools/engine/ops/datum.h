// What passes between schedules as a call runs: tensors, lists of them, and variables.

#ifndef GRAPHPRESS_TOOLS_ENGINE_OPS_DATUM_H_
#define GRAPHPRESS_TOOLS_ENGINE_OPS_DATUM_H_

#include <map>
#include <memory>
#include <optional>

#include "tools/graphdef/node.h"
#include "tools/kernels/buffer.h"

namespace graphpress {

struct List;

struct Datum {
  enum Kind { kUnset, kTensor, kList, kVariable };

  void Clear() { kind = kUnset, owner = nullptr, list = nullptr; }
  const Tensor& AsTensor() const;  // Throws unless it is one.

  Kind kind = kUnset;
  Tensor tensor;
  std::shared_ptr<void> owner;  // Null if the data is a constant's or the caller's.
  std::shared_ptr<List> list;
  Datum* variable = nullptr;
};

// Bounds the memory that is live in one interpreter, which a loop could grow without end.
class Heap {
 public:
  // Makes `datum` a tensor of its own, whose data is for the caller to write.
  void* Allocate(Datum& datum, DataType type, const Shape& shape);
  void Copy(const Tensor& tensor, Datum& datum);
  // The bytes count as live until the result is dropped.
  std::shared_ptr<void> Reserve(uint64_t bytes);

 private:
  struct Block;
  static constexpr uint64_t kSpares = 16, kMostSpareBytes = 64 << 10;

  Buffer TakeBuffer(uint64_t bytes);

  uint64_t live_bytes_ = 0, next_spare_ = 0;
  // The latest to be freed, by size: each trip of a loop asks for the same ones again.
  std::pair<uint64_t, Buffer> spares_[kSpares] = {};
};

// A TensorList or a TensorArray. Ops change one in place only if nothing else holds it.
struct List {
  void Resize(Heap& heap, int64_t size);

  DataType type;
  std::optional<Shape> element_shape;  // Sizes that are not known are -1.
  bool grows = false;                  // When an item past its end is set.
  std::vector<Datum> items;
  std::shared_ptr<void> reservation;
};

using Variables = std::map<std::string, Datum, std::less<>>;  // By shared_name.

// What an immediate op works with.
struct Invocation {
  Datum& operator[](size_t input) const;
  int64_t Int(size_t input) const;
  void GiveInt(size_t output, DataType type, int64_t value);

  const Node& node;
  const std::vector<Datum*>& inputs;
  bool is_last_reader;  // Of the first input that is a list, which the op may then take.
  Datum* outputs;       // There is room for kMaxImmediateOutputs.
  Heap& heap;
  Variables& variables;
};

constexpr size_t kMaxImmediateOutputs = 2;

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_DATUM_H_

#include "tools/engine/graph/constants.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

namespace graphpress {
namespace {

// Field numbers of TensorProto.
enum Field {
  kFloats = 5,
  kDoubles = 6,
  kInts = 7,
  kComplex64s = 9,
  kInt64s = 10,
  kBoolValues = 11,
  kComplex128s = 12,
  kHalfValues = 13,
  kUint32s = 16,
  kUint64s = 17
};

// The values that a TensorProto lists, as a tensor's bytes.
std::string ListedBytes(const Message& proto, DataType type) {
  std::string bytes;
  constexpr std::pair<DataType, Field> kOfFixedWidth[] = {{DataType::kFloat, kFloats},
                                                          {DataType::kDouble, kDoubles},
                                                          {DataType::kComplex64, kComplex64s},
                                                          {DataType::kComplex128, kComplex128s}};
  for (const auto& [listed_type, field] : kOfFixedWidth) {
    if (type != listed_type) continue;
    for (std::string_view run : proto.AllBytes(field)) bytes += run;
    return bytes;
  }
  const Field field = type == DataType::kBool     ? kBoolValues
                      : type == DataType::kInt64  ? kInt64s
                      : type == DataType::kUint32 ? kUint32s
                      : type == DataType::kUint64 ? kUint64s
                      : IsFloating(type)          ? kHalfValues
                                                  : kInts;
  // The low bytes come first, on every CPU that the engine runs on.
  for (const int64_t value : proto.Ints(field))
    bytes.append(reinterpret_cast<const char*>(&value), ElementBytes(type));
  return bytes;
}

}  // namespace

SharedConstant ReadConstant(const Node& node) {
  constexpr size_t kLeastViewBytes = 4096;
  const Tensor view = node.TensorOf("value");
  if (view.data)
    return view.Bytes() < kLeastViewBytes ? Constant::CopyOf(view)
                                          : std::make_shared<Constant>(view);
  const auto constant = std::make_shared<Constant>(view.type, view.shape);
  char* values = constant->tensor().As<char>();
  const std::string listed = ListedBytes(node.TensorProtoOf("value"), view.type);
  const size_t each = ElementBytes(view.type), size = view.Bytes(),
               given = std::min(listed.size() / each * each, size);
  // Listed values may stop early, and the last then stands for the rest.
  if (!given) return std::memset(values, 0, size), constant;
  std::memcpy(values, listed.data(), given);
  for (size_t last = given - each, end = given; end < size; end += end - last) {
    std::memcpy(values + end, values + last, std::min(end - last, size - end));
  }
  return constant;
}

SharedConstant WeightStore::ConstantOf(const Node& node) {
  SharedConstant& constant = constants_[node.origin];
  if (!constant) origins_[(constant = ReadConstant(node)).get()] = node.origin;
  return constant;
}

std::shared_ptr<const Layer> WeightStore::LayerOf(const Node& node,
                                                  const std::vector<SharedConstant>& weights,
                                                  const Tensor* input_quantization) {
  Inputs tensors;
  std::vector<const void*> key = {node.origin};
  for (const SharedConstant& weight : weights) {
    tensors.push_back(&weight->tensor());
    if (origins_.count(weight.get())) key.push_back(origins_.at(weight.get()));
  }
  const auto shared_copy = [&](int i) {
    std::shared_ptr<const void>& copy = copies_[weights[i]];
    return copy ? copy : copy = pages_.Copy(tensors[i]->data, tensors[i]->Bytes());
  };
  const auto make = [&] {
    auto layer =
        FindLayerType(node.op).Make({node, tensors, kernels_, shared_copy, input_quantization});
    for (const Tensor* tensor : tensors) ReleasePages(tensor->data, tensor->Bytes());
    return layer;
  };
  if (key.size() <= weights.size()) return make();
  std::shared_ptr<const Layer>& layer = layers_[key];
  if (!layer) layer = make();
  return layer;
}

SharedConstant WeightStore::Owned(const SharedConstant& constant) {
  if (!constant || !constant->is_view()) return constant;
  SharedConstant& copy = owned_[constant];
  if (!copy) copy = Constant::CopyOf(constant->tensor());
  ReleasePages(constant->tensor().data, constant->tensor().Bytes());
  return copy;
}

// Only whole pages, and only of the mapping: other memory would lose its contents.
void WeightStore::ReleasePages(const void* data, size_t bytes) const {
  const uintptr_t first = reinterpret_cast<uintptr_t>(data), page = sysconf(_SC_PAGESIZE);
  if (first - reinterpret_cast<uintptr_t>(mapping_.data()) >= mapping_.size()) return;
  const uintptr_t begin = (first + page - 1) / page * page, end = (first + bytes) / page * page;
  if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_DONTNEED);
}

}  // namespace graphpress

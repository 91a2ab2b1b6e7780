// TensorLists, and TensorFlow 1's TensorArrays. An array's list travels as its flow.

#include <cstring>

#include "tools/engine/layers/operands.h"
#include "tools/engine/ops/datum.h"
#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

const List& ListOf(const Invocation& call, size_t input) {
  Require(call[input].kind == Datum::kList, "input ", input, " must be a list");
  return *call[input].list;
}

List& Give(Invocation& call, std::shared_ptr<List> list, size_t output = 0) {
  call.outputs[output].kind = Datum::kList;
  return *(call.outputs[output].list = std::move(list));
}

// Makes an input's list the first output, for the op to change.
List& Changed(Invocation& call, size_t input) {
  const List& old = ListOf(call, input);
  if (call.is_last_reader && call[input].list.use_count() == 1)
    return Give(call, std::move(call[input].list));
  List& copy = Give(call, std::make_shared<List>(List{old.type, old.element_shape, old.grows}));
  copy.Resize(call.heap, old.items.size());
  std::copy(old.items.begin(), old.items.end(), copy.items.begin());
  return copy;
}

// A scalar stands for an unknown rank.
std::optional<Shape> ShapeInput(const Invocation& call, size_t input) {
  const Tensor& sizes = call[input].AsTensor();
  if (sizes.shape.empty()) return std::nullopt;
  Require(sizes.Size() <= int64_t{kMaxRank}, "a shape has over ", kMaxRank, " axes");
  Shape shape(sizes.Size());
  for (size_t i = 0; i < shape.size(); ++i) shape[i] = IntAt(sizes, i);
  return shape;
}

std::optional<Shape> ShapeAttribute(const Invocation& call) {
  return call.node.Has("element_shape") ? call.node.ShapeOf("element_shape") : std::nullopt;
}

List& NewList(Invocation& call, DataType type, std::optional<Shape> shape, int64_t size) {
  List& list = Give(call, std::make_shared<List>(List{type, std::move(shape)}));
  list.Resize(call.heap, size);
  return list;
}

DataType ElementType(const Invocation& call) {
  return StorageType(call.node.TypeNumber("element_dtype"));
}

// The shape that an item has if it was never set: what the list, the op and the other items say.
Shape ItemShape(const List& list, std::optional<Shape> shape) {
  const auto merge = [&](const Shape& other) {
    if (!shape) shape = other;
    for (size_t i = 0; i < std::min(shape->size(), other.size()); ++i) {
      if ((*shape)[i] < 0) (*shape)[i] = other[i];
    }
    Require(Fits(*shape, other), "a list's items cannot have both shapes ", *shape, " and ", other);
  };
  const auto is_known = [&] {
    return shape &&
           std::all_of(shape->begin(), shape->end(), [](int64_t size) { return size >= 0; });
  };
  if (list.element_shape) merge(*list.element_shape);
  for (auto item = list.items.begin(); item != list.items.end() && !is_known(); ++item) {
    if (item->kind == Datum::kTensor) merge(item->tensor.shape);
  }
  Require(is_known(), "the list has no item to tell the shape of its items");
  return *shape;
}

size_t CheckIndex(const List& list, int64_t index) {
  Require(index >= 0 && index < int64_t(list.items.size()), "index ", index,
          " is not in a list of ", list.items.size());
  return index;
}

void Set(Invocation& call, List& list, int64_t index, const Datum& item, bool grows) {
  CheckType(item.AsTensor(), list.type, "an item");
  if (list.element_shape) {
    Require(Fits(item.tensor.shape, *list.element_shape), "a list of shape ", *list.element_shape,
            " cannot hold shape ", item.tensor.shape);
  }
  if (grows && index >= int64_t(list.items.size()))
    list.Resize(call.heap, std::min(index, kMaxElements) + 1);
  list.items[CheckIndex(list, index)] = item;
}

void Get(Invocation& call, const List& list, int64_t index,
         const std::function<std::optional<Shape>()>& shape, size_t output = 0) {
  Datum& result = call.outputs[output] = list.items[CheckIndex(list, index)];
  if (result.kind == Datum::kTensor) return;
  call.heap.Allocate(result, list.type, ItemShape(list, shape()));
  std::memset(result.tensor.data, 0, result.tensor.Bytes());
}

// Each item is a view of a row of `whole`. Without indices, they go in order.
void Scatter(Invocation& call, List& list, const Datum& whole, const Tensor* indices, bool grows) {
  const Shape& shape = whole.AsTensor().shape;
  const int64_t count = shape[CheckAxis(0, shape)];
  Require(!indices || indices->Size() == count, "it needs an index for each of ", count, " rows");
  Datum row = whole;
  row.tensor.shape = Axes(shape, 1);
  const size_t bytes = row.tensor.Bytes();
  for (int64_t i = 0; i < count; ++i) {
    row.tensor.data = whole.tensor.As<char>() + i * bytes;
    Set(call, list, indices ? IntAt(*indices, i) : i, row, grows);
  }
}

void Gather(Invocation& call, const List& list, const Tensor* indices, std::optional<Shape> given) {
  const int64_t count = indices ? indices->Size() : list.items.size();
  const auto item = [&](int64_t i) -> const Datum& {
    return list.items[CheckIndex(list, indices ? IntAt(*indices, i) : i)];
  };
  const Shape shape =
      count && item(0).kind == Datum::kTensor ? item(0).tensor.shape : ItemShape(list, given);
  char* to = static_cast<char*>(
      call.heap.Allocate(call.outputs[0], list.type, Concatenated({count}, shape)));
  const size_t bytes = ElementCount(shape) * ElementBytes(list.type);
  for (int64_t i = 0; i < count; ++i, to += bytes) {
    const Datum& next = item(i);
    if (next.kind != Datum::kTensor) {
      std::memset(to, 0, bytes);
      continue;
    }
    Require(next.tensor.shape == shape, "a list's items cannot have both shapes ", shape, " and ",
            next.tensor.shape);
    std::copy_n(next.tensor.As<char>(), bytes, to);
  }
}

void FromTensor(Invocation& call) {
  const Tensor& whole = call[0].AsTensor();
  Scatter(call,
          NewList(call, whole.type, ShapeInput(call, 1), whole.shape[CheckAxis(0, whole.shape)]),
          call[0], nullptr, false);
}

void SetItem(Invocation& call) {
  List& list = Changed(call, 0);
  const int64_t index = call.Int(1);
  Set(call, list, index, call[2],
      index >= int64_t(list.items.size()) &&
          call.node.BoolOr("resize_if_index_out_of_bounds", false));
}

void PushBack(Invocation& call) {
  List& list = Changed(call, 0);
  Set(call, list, list.items.size(), call[1], true);
}

void PopBack(Invocation& call) {
  List& list = Changed(call, 0);
  Get(call, list, int64_t(list.items.size()) - 1, [&] { return ShapeInput(call, 1); }, 1);
  list.items.pop_back();
}

void Stack(Invocation& call) {
  const int64_t count = call.node.IntOr("num_elements", -1), size = ListOf(call, 0).items.size();
  Require(count == -1 || count == size, "it needs a list of ", count, ", not of ", size);
  Gather(call, ListOf(call, 0), nullptr, ShapeInput(call, 1));
}

void ScatterToNew(Invocation& call) {
  List& list =
      NewList(call, ElementType(call), ShapeInput(call, 2), std::max<int64_t>(call.Int(3), 0));
  Scatter(call, list, call[0], &call[1].AsTensor(), call.Int(3) < 0);
}

void NewArray(Invocation& call) {
  NewList(call, StorageType(call.node.TypeNumber("dtype")), ShapeAttribute(call), call.Int(0))
      .grows = call.node.BoolOr("dynamic_size", false);
  std::swap(call.outputs[0], call.outputs[1]);
  call.GiveInt(0, DataType::kInt32, 0);  // Nothing reads the handle.
}

void WriteArray(Invocation& call) {
  List& list = Changed(call, 3);
  Set(call, list, call.Int(1), call[2], list.grows);
}

void ScatterToArray(Invocation& call) {
  List& list = Changed(call, 3);
  Scatter(call, list, call[2], &call[1].AsTensor(), list.grows);
}

}  // namespace

Ops ListOps() {
  return {
      Op("EmptyTensorList",
         [](Invocation& call) { NewList(call, ElementType(call), ShapeInput(call, 0), 0); }),
      Op("TensorListFromTensor", FromTensor),
      Op("TensorListGather",
         [](Invocation& call) {
           Gather(call, ListOf(call, 0), &call[1].AsTensor(), ShapeInput(call, 2));
         }),
      Op("TensorListGetItem",
         [](Invocation& call) {
           Get(call, ListOf(call, 0), call.Int(1), [&] { return ShapeInput(call, 2); });
         }),
      Op("TensorListLength",
         [](Invocation& call) { call.GiveInt(0, DataType::kInt32, ListOf(call, 0).items.size()); }),
      Op("TensorListPopBack", PopBack).Giving("output_handle tensor"),
      Op("TensorListPushBack", PushBack),
      Op("TensorListReserve",
         [](Invocation& call) {
           NewList(call, ElementType(call), ShapeInput(call, 0), call.Int(1));
         }),
      Op("TensorListResize",
         [](Invocation& call) { Changed(call, 0).Resize(call.heap, call.Int(1)); }),
      Op("TensorListScatterIntoExistingList",
         [](Invocation& call) {
           Scatter(call, Changed(call, 0), call[1], &call[2].AsTensor(), true);
         }),
      Op("TensorListScatterV2", ScatterToNew),
      Op("TensorListSetItem", SetItem),
      Op("TensorListStack", Stack),

      Op("TensorArrayGatherV3",
         [](Invocation& call) {
           Gather(call, ListOf(call, 2), &call[1].AsTensor(), ShapeAttribute(call));
         }),
      Op("TensorArrayReadV3",
         [](Invocation& call) {
           Get(call, ListOf(call, 2), call.Int(1), [] { return std::nullopt; });
         }),
      Op("TensorArrayScatterV3", ScatterToArray),
      Op("TensorArraySizeV3",
         [](Invocation& call) { call.GiveInt(0, DataType::kInt32, ListOf(call, 1).items.size()); }),
      Op("TensorArrayV3", NewArray).Giving("handle flow"),
      Op("TensorArrayWriteV3", WriteArray),
  };
}

}  // namespace graphpress

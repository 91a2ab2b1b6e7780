// The ops whose results follow from shapes and a few numbers.

#include <cmath>

#include "tools/engine/layers/broadcast.h"
#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

Value* Sizes(const Translation& t, const Shape& shape, const Shape& values) {
  return t.IntConstant(t.node.TypeOr("out_type", DataType::kInt32), shape, values);
}

int64_t Length(const Shape& list) { return list.size(); }

Values Shapes(const Translation& t) {
  Values shapes;
  for (const Value* input : t.inputs)
    shapes.push_back(Sizes(t, {Length(input->tensor.shape)}, input->tensor.shape));
  return shapes;
}

Values Count(const Translation& t) {
  const DataType type = t.TypeOf(0);
  const double first = t.Real(0), end = t.Real(1), step = t.Real(2);
  // TensorFlow finds the count in the type of the values.
  const double steps =
      type == DataType::kFloat ? float(end - first) / float(step) : (end - first) / step;
  Require(step != 0 && steps >= 0 && steps <= kMaxElements, "there is no range from ", first,
          " to ", end, " by ", step);
  const int64_t count = std::ceil(steps);
  Value* range = t.builder.NewConstant(type, {count});
  const uint64_t whole_first = IsFloating(type) ? 0 : t.Int(0),
                 whole_step = IsFloating(type) ? 0 : t.Int(2);
  for (int64_t i = 0; i < count; ++i) {
    const double real =
        type == DataType::kFloat ? float(first) + float(i) * float(step) : first + i * step;
    const int64_t whole = whole_first + i * whole_step;
    IsFloating(type) ? StoreFrom(&real, 1, range->tensor, i)
                     : StoreFrom(&whole, 1, range->tensor, i);
  }
  return {range};
}

Values BroadcastShapes(const Translation& t) {
  ElementCount(t.Ints(0)), ElementCount(t.Ints(1));
  const Shape shape = Broadcast(t.Ints(0), t.Ints(1)).shape();
  return {t.IntConstant(t.TypeOf(0), {Length(shape)}, shape)};
}

Values InvertPermutation(const Translation& t) {
  const Shape order = t.Ints(0);
  Shape inverse(order.size(), -1);
  for (int64_t i = 0; i < Length(order); ++i) {
    Require(order[i] >= 0 && order[i] < Length(order) && inverse[order[i]] < 0,
            "input 0 is not a permutation");
    inverse[order[i]] = i;
  }
  return {t.IntConstant(t.TypeOf(0), {Length(order)}, inverse)};
}

Values Difference(const Translation& t) {
  const Shape all = t.Ints(0);
  Shape removed = t.Ints(1), kept, places;
  std::sort(removed.begin(), removed.end());
  for (int64_t i = 0; i < Length(all); ++i) {
    if (!std::binary_search(removed.begin(), removed.end(), all[i]))
      kept.push_back(all[i]), places.push_back(i);
  }
  return {t.IntConstant(t.TypeOf(0), {Length(kept)}, kept),
          t.IntConstant(t.node.TypeOr("out_idx", DataType::kInt32), {Length(kept)}, places)};
}

// TensorFlow's may hold anything, unless zeros are asked for.
Values Empty(const Translation& t) {
  return {t.Broadcasted(t.Scalar(StorageType(t.node.TypeNumber("dtype")), 0), t.Ints(0))};
}

template <int kValue>
Values FilledLike(const Translation& t) {
  return {t.Broadcasted(t.Scalar(t.TypeOf(0), kValue), t.ShapeOf(0))};
}

}  // namespace

Ops ShapeOps() {
  return {
      Op("BroadcastArgs", BroadcastShapes).Reading({0, 1}),
      Op("Empty", Empty).Reading({0}),
      Op("InvertPermutation", InvertPermutation).Reading({0}),
      Op("ListDiff", Difference).On(kIntegers).Reading({0, 1}).Giving("out idx"),
      Op("OnesLike", FilledLike<1>).As(OpKind::kShape),
      Op("Range", Count).Reading({0, 1, 2}),
      Op("Rank", [](const Translation& t) { return Values{Sizes(t, {}, {Length(t.ShapeOf(0))})}; })
          .As(OpKind::kShape),
      Op("Shape", Shapes).As(OpKind::kShape),
      Op("ShapeN", Shapes).As(OpKind::kShape),
      Op("Size", [](const Translation& t) { return Values{Sizes(t, {}, {t[0]->tensor.Size()})}; })
          .As(OpKind::kShape),
      Op("ZerosLike", FilledLike<0>).As(OpKind::kShape),
  };
}

}  // namespace graphpress

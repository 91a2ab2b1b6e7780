// The ops that read or write at places which come with the call.

#include <cfloat>
#include <cmath>
#include <map>

#include "tools/engine/layers/blocks.h"
#include "tools/engine/layers/picking.h"
#include "tools/engine/layers/reduction.h"
#include "tools/engine/ops/complex.h"

namespace graphpress {
namespace {

Values Gather(const Translation& t) {
  const Shape &table = t.ShapeOf(0), &ids = t.ShapeOf(1);
  const int64_t given = t.node.IntOr("batch_dims", 0),
                shared = given < 0 ? given + ids.size() : given;
  int64_t axis = CheckAxis(t.inputs.size() > 2 ? t.Int(2) : 0, table);
  if (axis == 0 && shared > 0) axis = CheckAxis(shared, table);
  Require(shared >= 0 && shared <= axis && Axes(table, 0, shared) == Axes(ids, 0, shared),
          "batch_dims ", given, " does not suit shapes ", table, " and ", ids);
  const AxisGroup group(table, axis, axis + 1);
  const Picking picking = {
      group.outer, group.length, int64_t(group.inner * ElementBytes(t.TypeOf(0))),
      ElementCount(Axes(ids, shared)), ElementCount(Axes(table, shared, axis))};
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers& workers) {
    PickRows(workers, picking, *inputs[0], *inputs[1], output);
  };
  const Shape shape =
      Concatenated(Concatenated(Axes(table, 0, axis), Axes(ids, shared)), Axes(table, axis + 1));
  return {t.Compute({t.TypeOf(0), shape}, {t[0], t[1]}, work)};
}

// Turns indices along the first axes of `shape` into one number each. `depth` counts those axes.
Value* RowNumbers(const Translation& t, Value* indices, const Shape& shape, int64_t& depth) {
  const Shape& own = indices->tensor.shape;
  depth = own[CheckAxis(-1, own)];
  Require(depth <= int64_t(shape.size()), "shape ", shape, " has fewer than ", depth, " axes");
  const auto work = [sizes = Axes(shape, 0, depth)](const Inputs& inputs, const Tensor& output,
                                                    const Workers&) {
    for (int64_t i = 0, next = 0, count = output.Size(); i < count; ++i) {
      int64_t& row = output.As<int64_t>()[i] = 0;
      for (const int64_t size : sizes) {
        const int64_t index = IntAt(*inputs[0], next++);
        Require(index >= 0 && index < size, "index ", index, " is not in an axis of ", size);
        row = row * size + index;
      }
    }
  };
  return t.Compute({DataType::kInt64, Axes(own, 0, own.size() - 1)}, {indices}, work);
}

Value* AsRows(const Translation& t, Value* value, size_t depth) {
  const Shape& shape = value->tensor.shape;
  return t.Reshaped(value, Concatenated({ElementCount(Axes(shape, 0, depth))}, Axes(shape, depth)));
}

Values GatherPlaces(const Translation& t) {
  int64_t depth;
  Value* rows = RowNumbers(t, t[1], t.ShapeOf(0), depth);
  return {t.Apply("Gather", {AsRows(t, t[0], depth), rows})};
}

enum class Combine { kReplace, kAdd, kSubtract, kMultiply, kMax, kMin };

template <typename T>
bool IsLess(T a, T b) {
  return a < b;
}
bool IsLess(std::complex<double>, std::complex<double>) { return false; }  // They have no order.

template <typename T>
T Combined(Combine how, T old, T value) {
  using Wrapping = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  switch (how) {
    case Combine::kAdd:
      return Wrapping(old) + value;
    case Combine::kSubtract:
      return Wrapping(old) - value;
    case Combine::kMultiply:
      return Wrapping(old) * value;
    case Combine::kMax:
      return IsLess(old, value) ? value : old;
    case Combine::kMin:
      return IsLess(value, old) ? value : old;
    default:
      return value;
  }
}

// Combines each row of `updates` with the row of `table` that its id names. Negative ids are
// skipped.
Value* Scattered(const Translation& t, Combine how, Value* table, Value* ids, Value* updates) {
  const Shape& shape = table->tensor.shape;
  const DataType type = table->tensor.type;
  CheckType(updates->tensor, type, "the updates");
  Require(updates->tensor.shape == Concatenated(ids->tensor.shape, Axes(shape, 1)),
          "updates of shape ", updates->tensor.shape, " do not suit their indices");
  const int64_t rows = shape[0], length = ElementCount(Axes(shape, 1));
  if (how != Combine::kReplace) table = t.Widened(table), updates = t.Widened(updates);
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers&) {
    std::memcpy(output.data, inputs[0]->data, output.Bytes());
    const size_t row_bytes = length * ElementBytes(output.type);
    for (int64_t i = 0, count = inputs[1]->Size(); i < count; ++i) {
      const int64_t id = IntAt(*inputs[1], i);
      Require(id < rows, "id ", id, " is not in a table of ", rows, " rows");
      if (id < 0) continue;
      if (how == Combine::kReplace) {
        std::memcpy(output.As<char>() + id * row_bytes, inputs[2]->As<char>() + i * row_bytes,
                    row_bytes);
        continue;
      }
      WithWideOrComplexType(output.type, [&](auto zero) {
        auto *to = output.As<decltype(zero)>() + id * length,
             *from = inputs[2]->As<decltype(zero)>() + i * length;
        for (int64_t at = 0; at < length; ++at) to[at] = Combined(how, to[at], from[at]);
      });
    }
  };
  return t.Cast(t.Compute(table->tensor, {table, ids, updates}, work), type);
}

Values ScatterPlaces(const Translation& t, Combine how, Value* tensor, Value* indices,
                     Value* updates) {
  // A plain list of indices stands for rows.
  const bool is_list = indices->tensor.shape.size() == 1 &&
                       updates->tensor.shape.size() == tensor->tensor.shape.size();
  if (is_list) indices = t.Reshaped(indices, {indices->tensor.Size(), 1});
  int64_t depth;
  Value* rows = RowNumbers(t, indices, tensor->tensor.shape, depth);
  return {
      t.Reshaped(Scattered(t, how, AsRows(t, tensor, depth), rows, updates), tensor->tensor.shape)};
}

template <Combine kHow>
Values ScatterInto(const Translation& t) {
  return ScatterPlaces(t, kHow, t[0], t[1], t[2]);
}

Values ScatterIntoZeros(const Translation& t) {
  return ScatterPlaces(t, Combine::kAdd, t.Broadcasted(t.Scalar(t.TypeOf(1), 0), t.Ints(2)), t[0],
                       t[1]);
}

Values Densify(const Translation& t) {
  const int64_t count = t.ShapeOf(0).empty() ? 1 : t.ShapeOf(0)[0];
  return ScatterPlaces(t, Combine::kReplace, t.Broadcasted(t[3], t.Ints(1)),
                       t.Reshaped(t[0], {count, t[1]->tensor.Size()}),
                       t.Broadcasted(t[2], {count}));
}

template <Combine kHow>
Values Segments(const Translation& t) {
  const DataType type = t.TypeOf(0);
  Value* start = t.Scalar(type, kHow == Combine::kMultiply);
  if (kHow == Combine::kMax || kHow == Combine::kMin) {
    // An empty segment gets the type's last finite value.
    const double largest = type == DataType::kHalf       ? 65504
                           : type == DataType::kBfloat16 ? 0x1.fep127
                           : type == DataType::kFloat    ? FLT_MAX
                                                         : DBL_MAX;
    start = IsFloating(type) ? t.Scalar(type, kHow == Combine::kMax ? -largest : largest)
                             : t.Apply(kHow == Combine::kMax ? "Max" : "Min",
                                       {t.IntConstant(type, {0}, {}), t.IntList({0})});
  }
  const Shape shape = Concatenated({t.Int(2)}, Axes(t.ShapeOf(0), t.ShapeOf(1).size()));
  return {Scattered(t, kHow, t.Broadcasted(start, shape), t[1], t[0])};
}

// Of one list, or of each row. Values past the last bin are dropped.
Values Bincount(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  const bool by_row = std::string_view(t.op.name) == "DenseBincount" && shape.size() == 2;
  const bool is_binary = t.node.BoolOr("binary_output", false);
  const int64_t bins = t.Int(1), length = by_row ? shape[1] : t[0]->tensor.Size();
  const Shape result = by_row ? Shape{shape[0], bins} : Shape{bins};
  const int64_t size = ElementCount(result);
  Value* ids = t.Compute({DataType::kInt64, shape}, {t[0]},
                         [=](const Inputs& inputs, const Tensor& output, const Workers&) {
                           for (int64_t i = 0, count = output.Size(); i < count; ++i) {
                             const int64_t bin = IntAt(*inputs[0], i);
                             Require(bin >= 0, "it cannot count the negative value ", bin);
                             output.As<int64_t>()[i] = bin < bins ? i / length * bins + bin : -1;
                           }
                         });
  const DataType type = t.TypeOf(2);
  Value* weights =
      t[2]->tensor.Size() && !is_binary ? t[2] : t.Broadcasted(t.Scalar(type, 1), shape);
  Value* zeros = t.Broadcasted(t.Scalar(type, 0), {size});
  return {t.Reshaped(
      Scattered(t, is_binary ? Combine::kReplace : Combine::kAdd, zeros, ids, weights), result)};
}

// Where each value would go in its row of `sorted`.
Value* Searched(const Translation& t, Value* sorted, Value* values, bool is_after_equals) {
  const Shape &edges = sorted->tensor.shape, &shape = values->tensor.shape;
  Require(edges.size() == 2 && shape.size() == 2 && edges[0] == shape[0], "shapes ", edges, " and ",
          shape, " must be matrices with the same rows");
  CheckType(values->tensor, sorted->tensor.type, "the values");
  const auto work = [=, length = edges[1], count = shape[1]](const Inputs& inputs,
                                                             const Tensor& output, const Workers&) {
    WithWideType(inputs[0]->type, [&](auto zero) {
      for (int64_t i = 0, size = output.Size(); i < size; ++i) {
        const auto *first = inputs[0]->As<decltype(zero)>() + i / count * length,
                   value = inputs[1]->As<decltype(zero)>()[i];
        const int64_t place = (is_after_equals ? std::upper_bound(first, first + length, value)
                                               : std::lower_bound(first, first + length, value)) -
                              first;
        StoreFrom(&place, 1, output, i);
      }
    });
  };
  return t.Compute({t.node.TypeOr("out_type", DataType::kInt32), shape},
                   {t.Widened(sorted), t.Widened(values)}, work);
}

template <bool kIsAfterEquals>
Values Search(const Translation& t) {
  return {Searched(t, t[0], t[1], kIsAfterEquals)};
}

Values Bucketize(const Translation& t) {
  const std::vector<float> edges = t.node.FloatsIfAny("boundaries");
  Value* sorted = t.builder.NewConstant(DataType::kDouble, {1, int64_t(edges.size())});
  StoreFrom(edges.data(), edges.size(), sorted->tensor, 0);
  // TensorFlow compares integers as floats.
  Value* values =
      t.TypeOf(0) == DataType::kDouble ? t[0] : t.Widened(t.Cast(t[0], DataType::kFloat));
  return {t.Reshaped(Searched(t, sorted, t.Reshaped(values, {1, values->tensor.Size()}), true),
                     t.ShapeOf(0))};
}

Values OneHot(const Translation& t) {
  Shape shape = t.ShapeOf(0), along(shape.size() + 1, 1);
  const int axis = CheckAxis(t.node.IntOr("axis", -1), along);
  shape.insert(shape.begin() + axis, 1);
  along[axis] = t.Int(1);
  Value* places = t.Counting(along[axis]);
  Value* is_hot = t.Apply(
      "Equal", {t.Reshaped(t.Cast(t[0], DataType::kInt64), shape), t.Reshaped(places, along)});
  return {t.Apply("SelectV2", {is_hot, t[2], t[3]})};
}

// Its result's shape depends on its input's values, so it reads them as it is translated.
Values Where(const Translation& t) {
  t.Constant(0);
  // A cast would drop the imaginary parts.
  Value* condition = IsComplex(t[0]) ? t.Apply("NotEqual", {t[0], t.Scalar(t.TypeOf(0), 0)}) : t[0];
  const Tensor& mask = t.Cast(condition, DataType::kBool)->Load();
  const uint8_t* holds = mask.As<uint8_t>();
  const int64_t size = mask.Size(), rank = mask.shape.size();
  Value* result =
      t.builder.NewConstant(DataType::kInt64, {size - std::count(holds, holds + size, 0), rank});
  int64_t* place = result->tensor.As<int64_t>();
  for (int64_t i = 0; i < size; ++i) {
    if (!holds[i]) continue;
    for (int64_t axis = rank, rest = i; axis-- > 0; rest /= mask.shape[axis])
      place[axis] = rest % mask.shape[axis];
    place += rank;
  }
  return {result};
}

// Like Where, it reads its input as it is translated. Equal values have equal bits, but for zeros.
Values Unique(const Translation& t) {
  Require(t.Constant(0).shape.size() == 1, "it takes a vector, not shape ", t.ShapeOf(0));
  Value* wide = t.Widened(t[0]);
  const Tensor& keys = t.Apply("AddV2", {wide, t.Scalar(wide->tensor.type, 0)})->Load();
  MemoryLimit::Count(8 * keys.Bytes());
  std::map<int64_t, int64_t> seen;
  Shape firsts, places(keys.Size()), counts;
  for (size_t i = 0; i < places.size(); ++i) {
    int64_t bits;
    std::memcpy(&bits, keys.As<int64_t>() + i, sizeof bits);
    const bool is_nan = IsFloating(keys.type) && std::isnan(keys.As<double>()[i]);
    places[i] = is_nan ? firsts.size() : seen.emplace(bits, firsts.size()).first->second;
    if (places[i] == int64_t(firsts.size())) firsts.push_back(i), counts.push_back(0);
    ++counts[places[i]];
  }
  const DataType type = t.node.TypeOr("out_idx", DataType::kInt32);
  return {t.Apply("Gather", {t[0], t.IntList(firsts)}), t.Cast(t.IntList(places), type),
          t.Cast(t.IntList(counts), type)};
}

Values UpdateBlock(const Translation& t) { return {t.Reuse("Int8CacheWrite", Node(), t.inputs)}; }

Values ReadBlock(const Translation& t) {
  const BlockRuns runs(Part(t.ShapeOf(0), {}), t.Ints(2), t[1]->tensor);
  return {t.Compute({t.TypeOf(0), t.Ints(2)}, {t[0], t[1]},
                    [runs](const Inputs& inputs, const Tensor& output, const Workers&) {
                      const int bytes = ElementBytes(output.type);
                      runs.ForEach(*inputs[1], [&](int64_t from, int64_t to, int64_t length) {
                        std::memcpy(output.As<char>() + to * bytes,
                                    inputs[0]->As<char>() + from * bytes, length * bytes);
                      });
                    })};
}

Values ReverseSequences(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  const int along = CheckAxis(t.node.Int("seq_dim"), shape),
            batch = CheckAxis(t.node.IntOr("batch_dim", 0), shape);
  Require(along != batch && t.ShapeOf(1) == Shape{shape[batch]},
          "it needs a length for each sequence");
  const Shape strides = Rearrangement::Strides(shape);
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers&) {
    const int64_t run = strides[std::max(along, batch)], bytes = ElementBytes(output.type);
    for (int64_t i = 0, size = output.Size(); i < size; i += run) {
      const int64_t length = IntAt(*inputs[1], i / strides[batch] % shape[batch]),
                    at = i / strides[along] % shape[along];
      Require(length >= 0 && length <= shape[along], "an axis of ", shape[along],
              " has no sequence of ", length);
      const int64_t from = at < length ? i + (length - 1 - 2 * at) * strides[along] : i;
      std::memcpy(output.As<char>() + i * bytes, inputs[0]->As<char>() + from * bytes, run * bytes);
    }
  };
  return {t.Compute(t[0]->tensor, {t[0], t[1]}, work)};
}

}  // namespace

Ops IndexingOps() {
  Ops ops = {
      Op("Bincount", Bincount).On(kNumbers).Reading({1}),
      Op("Bucketize", Bucketize).On(kNumbers),
      Op("DenseBincount", Bincount).On(kNumbers).Reading({1}),
      Op("Gather", Gather),
      Op("GatherNd", GatherPlaces),
      Op("GatherV2", Gather).Reading({2}),
      Op("LowerBound", Search<false>).On(kNumbers),
      Op("OneHot", OneHot).Reading({1}),
      Op("ReverseSequence", ReverseSequences),
      Op("ScatterNd", ScatterIntoZeros).On(kNumbers | kBools | kComplexes).Reading({2}),
      Op("SparseToDense", Densify).Reading({1}),
      Op("TensorScatterAdd", ScatterInto<Combine::kAdd>).On(kNumbers | kBools | kComplexes),
      Op("TensorScatterMax", ScatterInto<Combine::kMax>).On(kNumbers | kBools),
      Op("TensorScatterMin", ScatterInto<Combine::kMin>).On(kNumbers | kBools),
      Op("TensorScatterSub", ScatterInto<Combine::kSubtract>).On(kNumbers | kComplexes),
      Op("TensorScatterUpdate", ScatterInto<Combine::kReplace>),
      Op("Unique", Unique).On(kNumbers | kBools).Reading({0}).Giving("y idx"),
      Op("UniqueWithCounts", Unique).On(kNumbers | kBools).Reading({0}).Giving("y idx count"),
      Op("UnsortedSegmentMax", Segments<Combine::kMax>).On(kNumbers | kHalves).Reading({2}),
      Op("UnsortedSegmentMin", Segments<Combine::kMin>).On(kNumbers | kHalves).Reading({2}),
      Op("UnsortedSegmentProd", Segments<Combine::kMultiply>)
          .On(kNumbers | kComplexes)
          .Reading({2}),
      Op("UnsortedSegmentSum", Segments<Combine::kAdd>).On(kNumbers | kComplexes).Reading({2}),
      Op("UpperBound", Search<true>).On(kNumbers),
      Op("Where", Where).Reading({0}),
      Op("XlaDynamicSlice", ReadBlock).Reading({2}),
      Op("XlaDynamicUpdateSlice", UpdateBlock),
  };
  for (Op& op : ops) {
    op.obstacle = [](const Node& node) {
      return node.StringOr("bad_indices_policy", "") == "IGNORE" ? "its bad_indices_policy"
                                                                 : nullptr;
    };
  }
  return ops;
}

}  // namespace graphpress

// The ops that take in whole axes.

#include <numeric>

#include "tools/engine/layers/reduction.h"
#include "tools/engine/ops/complex.h"

namespace graphpress {
namespace {

constexpr int kLeastColumnsForVectors = 4;

// Running products from the end give each line's whole product to a place before its first.
Value* ComplexProducts(const Translation& t, Value* value, const AxisGroup& group,
                       const Shape& shape) {
  Value* lines =
      t.Padded(t.Reshaped(value, {group.outer, group.length, group.inner}), {0, 0, 1, 0, 0, 0});
  Value* running = t.Apply("Cumprod", {lines, t.IntList({1})},
                           Node().SetBool("exclusive", true).SetBool("reverse", true));
  return t.Picked(running, {{group.outer, (group.length + 1) * group.inner}, {group.inner, 1}},
                  shape);
}

// The first and the end of the longest run of adjacent axes that are reduced.
std::pair<int, int> LongestRun(const Shape& shape, const std::vector<bool>& is_reduced) {
  std::pair<int, int> best = {0, 0};
  int64_t longest = -1;
  for (int end = shape.size(), first; end > 0; end = first - 1) {
    for (first = end; first > 0 && is_reduced[first - 1];) --first;
    const int64_t length = AxisGroup(shape, first, end).length;
    if (first < end && length > longest) best = {first, end}, longest = length;
  }
  return best;
}

// As the classes or the channels of each pixel are.
bool HasShortRows(const AxisGroup& group) {
  return group.inner == 1 && group.length > 1 && group.length <= kLongestReducedRow;
}

Value* OfShortRows(const Translation& t, Value* floats, RowResult wanted, const AxisGroup& group,
                   const Shape& shape, float divisor = 1) {
  const auto work = [=, &kernels = t.kernels.floats](const Inputs& inputs, const Tensor& output,
                                                     const Workers& workers) {
    ForEachRange(workers, group.outer, group.length, [&](int64_t row, int64_t end, uint8_t*) {
      float* results = output.As<float>() + row;
      kernels.reduce_rows(wanted, inputs[0]->As<float>() + row * group.length, end - row,
                          group.length, results);
      if (divisor != 1)
        kernels.arithmetic(Arithmetic::kDivide, {results, false}, {&divisor, true}, end - row,
                           results);
    });
  };
  return t.Compute({DataType::kFloat, shape}, {floats}, work);
}

// Each run of adjacent axes is one layer. The longest goes first, since short ones are slow.
template <Reduction kKind, bool kAverages = false>
Values Reduce(const Translation& t) {
  if (kKind == Reduction::kSum && IsComplex(t[0])) return {ApplyToParts(t)};
  Shape shape = t.ShapeOf(0);
  std::vector<bool> is_reduced(shape.size());
  for (int64_t axis : t.Ints(1)) is_reduced[CheckAxis(axis, shape)] = true;
  const auto is_done = [&] { return !std::count(is_reduced.begin(), is_reduced.end(), true); };
  Value* value = t.TypeOf(0) == DataType::kFloat ? t[0] : t.Widened(t[0]);
  const bool keeps_first_axis = !shape.empty() && !is_reduced[0];
  int64_t count = 1;
  Shape result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!is_reduced[axis] || t.node.BoolOr("keep_dims", false))
      result.push_back(is_reduced[axis] ? 1 : shape[axis]);
  }
  while (!is_done()) {
    const auto [first, end] = LongestRun(shape, is_reduced);
    const AxisGroup group(shape, first, end);
    std::fill(shape.begin() + first, shape.begin() + end, 1);
    std::fill(is_reduced.begin() + first, is_reduced.begin() + end, false);
    if (is_done()) shape = result;
    count *= group.length;
    const int64_t divisor = kAverages && is_done() ? count : 1;
    if (IsComplex(value)) {
      value = ComplexProducts(t, value, group, shape);
      continue;
    }
    const bool has_kernels = kKind != Reduction::kProduct && value->tensor.type == DataType::kFloat;
    if (has_kernels && keeps_first_axis && group.length > 1 &&
        group.inner >= kLeastColumnsForVectors) {
      value = t.Add(MakePixelReduction(t.kernels, kKind, group, divisor, shape), {value});
      continue;
    }
    if (has_kernels && HasShortRows(group)) {
      const RowResult wanted = kKind == Reduction::kSum   ? RowResult::kSum
                               : kKind == Reduction::kMax ? RowResult::kMost
                                                          : RowResult::kLeast;
      value = OfShortRows(t, value, wanted, group, shape, divisor);
      continue;
    }
    value = t.Compute({value->tensor.type, shape}, {value},
                      [=](const Inputs& inputs, const Tensor& output, const Workers& workers) {
                        ForEachRange(workers, group.outer, group.length * group.inner,
                                     [&](int64_t i, int64_t end, uint8_t*) {
                                       for (; i < end; ++i)
                                         ReduceBlock(kKind, group, divisor, *inputs[0], i, output);
                                     });
                      });
  }
  // The extreme of no integers is the limit of their own type.
  const DataType type = t.TypeOf(0);
  if (count == 0 && kKind >= Reduction::kMax && Only(type) & kIntegers && ElementBytes(type) < 8) {
    const bool is_signed = TypeName(type)[0] == 'i';
    const int64_t highest = (int64_t{1} << (8 * ElementBytes(type) - is_signed)) - 1;
    return {t.Broadcasted(t.Scalar(type, kKind == Reduction::kMin ? highest
                                         : is_signed              ? ~highest
                                                                  : 0),
                          shape)};
  }
  return {t.Cast(value, type)};
}

Values EuclideanNorm(const Translation& t) {
  return {t.Apply("Sqrt", {t.Apply("Sum", {t.Apply("Square", {t[0]}), t[1]}, t.node)})};
}

// Of the first element of one of the lines along a group's axis.
int64_t LineStart(const AxisGroup& group, int64_t line) {
  return line / group.inner * group.length * group.inner + line % group.inner;
}

template <bool kLargest>
Values PlaceOfExtreme(const Translation& t) {
  Shape shape = t.ShapeOf(0);
  const int axis = CheckAxis(t.Int(1), shape);
  const AxisGroup group(shape, axis, axis + 1);
  Require(group.length > 0, "axis ", axis, " of ", shape, " is empty");
  shape.erase(shape.begin() + axis);
  const DataType type = t.node.TypeOr("output_type", DataType::kInt64);
  if (t.TypeOf(0) == DataType::kFloat && HasShortRows(group)) {
    const RowResult wanted = kLargest ? RowResult::kPlaceOfMost : RowResult::kPlaceOfLeast;
    return {t.Cast(OfShortRows(t, t[0], wanted, group, shape), type)};
  }
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers& workers) {
    ForEachRange(workers, output.Size(), group.length, [&](int64_t line, int64_t end, uint8_t*) {
      const auto search = [&](auto zero) {
        for (; line < end; ++line) {
          const auto* values = inputs[0]->As<decltype(zero)>() + LineStart(group, line);
          int64_t best = 0;
          for (int64_t at = 1; at < group.length; ++at) {
            const auto next = values[at * group.inner], extreme = values[best * group.inner];
            // NaN never wins.
            if ((kLargest ? next > extreme : next < extreme) ||
                (extreme != extreme && next == next))
              best = at;
          }
          StoreFrom(&best, 1, output, line);
        }
      };
      inputs[0]->type == DataType::kFloat ? search(float()) : WithWideType(inputs[0]->type, search);
    });
  };
  Value* input = t.TypeOf(0) == DataType::kFloat ? t[0] : t.Widened(t[0]);
  return {t.Compute({type, shape}, {input}, work)};
}

Values Accumulate(const Translation& t) {
  const int axis = CheckAxis(t.Int(1), t.ShapeOf(0));
  const AxisGroup group(t.ShapeOf(0), axis, axis + 1);
  const bool multiplies = std::string_view(t.op.name) == "Cumprod";
  const bool is_exclusive = t.node.BoolOr("exclusive", false),
             reverses = t.node.BoolOr("reverse", false);
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers&) {
    WithWideOrComplexType(output.type, [&](auto zero) {
      using T = std::conditional_t<std::is_integral_v<decltype(zero)>, uint64_t, decltype(zero)>;
      for (int64_t line = 0; line < group.outer * group.inner; ++line) {
        const int64_t start = LineStart(group, line);
        T total = multiplies;
        for (int64_t i = 0; i < group.length; ++i) {
          const int64_t at = start + (reverses ? group.length - 1 - i : i) * group.inner;
          const T before = total, value = inputs[0]->As<T>()[at];
          total = multiplies ? total * value : total + value;
          output.As<T>()[at] = is_exclusive ? before : total;
        }
      }
    });
  };
  Value* input = t.Widened(t[0]);
  return {t.Cast(t.Compute(input->tensor, {input}, work), t.TypeOf(0))};
}

Values Softmax(const Translation& t) {
  const bool takes_log = std::string_view(t.op.name) == "LogSoftmax";
  if (!takes_log && t.TypeOf(0) == DataType::kFloat)
    return {t.Reuse("Int8Softmax", t.node, {t[0]})};
  const auto along_rows = [&](const char* op, Value* value) {
    return t.Apply(op, {value, t.IntList({-1})}, Node().SetBool("keep_dims", true));
  };
  Value* shifted = t.Apply("Sub", {t[0], along_rows("Max", t[0])});
  Value *powers = t.Apply("Exp", {shifted}), *sums = along_rows("Sum", powers);
  return {takes_log ? t.Apply("Sub", {shifted, t.Apply("Log", {sums})})
                    : t.Apply("RealDiv", {powers, sums})};
}

// The loss, and its gradient.
Values CrossEntropy(const Translation& t, Value* labels, Value* losses) {
  return {t.Apply("Neg", {losses}), t.Apply("Sub", {t.Apply("Softmax", {t[0]}), labels})};
}

Values DenseCrossEntropy(const Translation& t) {
  return CrossEntropy(
      t, t[1],
      t.Apply("Sum", {t.Apply("Mul", {t[1], t.Apply("LogSoftmax", {t[0]})}), t.IntList({-1})}));
}

// Of each row, the value at that row's id.
Value* AtIds(const Translation& t, Value* rows, Value* ids) {
  return t.Apply("GatherV2", {rows, ids, t.IntList({1})}, Node().SetInt("batch_dims", 1));
}

Values SparseCrossEntropy(const Translation& t) {
  Value* losses = AtIds(t, t.Apply("LogSoftmax", {t[0]}), t[1]);
  const DataType type = t.TypeOf(0);
  return CrossEntropy(t,
                      t.Apply("OneHot", {t[1], t.IntList({t.ShapeOf(0).back()}), t.Scalar(type, 1),
                                         t.Scalar(type, 0)}),
                      losses);
}

// As in TensorFlow, an id out of range, or a row that is not finite, gives false.
Values IsAmongLargest(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  Require(shape.size() == 2, "the predictions must be a matrix, not of shape ", shape);
  Value *last = t.IntList({-1}),
        *ids = t.Apply("ClipByValue",
                       {t[1], t.Scalar(t.TypeOf(1), 0), t.Scalar(t.TypeOf(1), shape[1] - 1)});
  Value* are_larger = t.Apply("Greater", {t[0], t.Reshaped(AtIds(t, t[0], ids), {shape[0], 1})});
  Value* is_among =
      t.Apply("Less", {t.Apply("Sum", {t.Cast(are_larger, t.TypeOf(2)), last}), t[2]});
  Value* is_sound = t.Apply("LogicalAnd", {t.Apply("Equal", {ids, t[1]}),
                                           t.Apply("All", {t.Apply("IsFinite", {t[0]}), last})});
  return {t.Apply("LogicalAnd", {is_among, is_sound})};
}

Values Largest(const Translation& t) {
  Shape shape = t.ShapeOf(0);
  const int64_t length = shape[CheckAxis(-1, shape)], count = t.Int(1);
  Require(count >= 0 && count <= length, "shape ", shape, " does not have ", count,
          " values in a row");
  shape.back() = count;
  MemoryLimit::Count(length * sizeof(int64_t));
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers&) {
    Shape places(length);
    for (int64_t row = 0, rows = output.Size() / count; row < rows; ++row) {
      // Of equal values the first wins, and NaN is the largest.
      std::function<bool(int64_t, int64_t)> comes_first;
      WithWideType(inputs[0]->type, [&](auto zero) {
        comes_first = [values = inputs[0]->As<decltype(zero)>() + row * length](int64_t a,
                                                                                int64_t b) {
          const auto above = [](auto x, auto y) { return x > y || (x != x && y == y); };
          return above(values[a], values[b]) || (!above(values[b], values[a]) && a < b);
        };
      });
      std::iota(places.begin(), places.end(), 0);
      std::partial_sort(places.begin(), places.begin() + count, places.end(),
                        [&](int64_t a, int64_t b) { return comes_first(a, b); });
      StoreFrom(places.data(), count, output, row * count);
    }
  };
  Value* places = t.Compute({DataType::kInt32, shape}, {t.Widened(t[0])}, work);
  Value* values = t.Apply("GatherV2", {t[0], places, t.IntList({-1})},
                          Node().SetInt("batch_dims", shape.size() - 1));
  return {values, t.Cast(places, t.node.TypeOr("index_type", DataType::kInt32))};
}

}  // namespace

Ops ReductionOps() {
  return {
      Op("All", Reduce<Reduction::kProduct>).Reading({1}),
      Op("Any", Reduce<Reduction::kSum>).Reading({1}),
      Op("ArgMax", PlaceOfExtreme<true>).On(kNumbers | kBools).Reading({1}),
      Op("ArgMin", PlaceOfExtreme<false>).On(kNumbers | kBools).Reading({1}),
      Op("Cumprod", Accumulate).On(kNumbers | kComplexes).Reading({1}),
      Op("Cumsum", Accumulate).On(kNumbers | kComplexes).Reading({1}),
      Op("EuclideanNorm", EuclideanNorm).On(kReals).Reading({1}),
      Op("InTopKV2", IsAmongLargest),
      Op("LogSoftmax", Softmax).On(kReals),
      Op("Max", Reduce<Reduction::kMax>).On(kNumbers).Reading({1}),
      Op("Mean", Reduce<Reduction::kSum, true>).On(kNumbers | kComplexes).Reading({1}),
      Op("Min", Reduce<Reduction::kMin>).On(kNumbers).Reading({1}),
      Op("Prod", Reduce<Reduction::kProduct>).On(kNumbers | kComplexes).Reading({1}),
      Op("Softmax", Softmax).On(kReals),
      Op("SoftmaxCrossEntropyWithLogits", DenseCrossEntropy).On(kReals).Giving("loss backprop"),
      Op("SparseSoftmaxCrossEntropyWithLogits", SparseCrossEntropy)
          .On(kReals)
          .Giving("loss backprop"),
      Op("Sum", Reduce<Reduction::kSum>).On(kNumbers | kComplexes).Reading({1}),
      Op("TopKV2", Largest).On(kNumbers).Reading({1}).Giving("values indices"),
  };
}

}  // namespace graphpress

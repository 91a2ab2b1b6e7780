// The ops that pick some indices of each axis.

#include <utility>

#include "tools/engine/layers/rearrangement.h"
#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

using Indices = Offsets;  // Within one axis.

// Builds a slice of one input, axis by axis.
class Selection {
 public:
  Selection(const Translation& t, Value* input) : t_(t), input_(input) {}

  size_t axes_left() const { return input_->tensor.shape.size() - indices_.size(); }
  int64_t next_size() const {
    Require(axes_left() > 0, "it has more indices than ", input_->tensor.shape, " has axes");
    return input_->tensor.shape[indices_.size()];
  }

  void Take(Indices indices) {
    shape_.push_back(indices.size());
    indices_.push_back(std::move(indices));
  }
  void TakeRun(int64_t first, int64_t count) {
    Require(first >= 0 && count >= 0 && count <= next_size() - first, "it cannot take ", count,
            " from index ", first, " on of an axis of ", next_size());
    Take(Indices(count, 1, first));
  }
  void TakeWhole(size_t axes) {
    while (axes--) TakeRun(0, next_size());
  }
  // The result lacks that axis.
  void TakeOne(int64_t index) {
    TakeRun(index < 0 ? index + next_size() : index, 1);
    shape_.pop_back();
  }
  void AddAxis() { shape_.push_back(1); }

  Value* Finish() {
    TakeWhole(axes_left());
    const Shape strides = Rearrangement::Strides(input_->tensor.shape);
    for (size_t axis = 0; axis < strides.size(); ++axis) indices_[axis].Multiply(strides[axis]);
    return t_.Picked(input_, std::move(indices_), shape_);
  }

 private:
  const Translation& t_;
  Value* input_;
  std::vector<Indices> indices_;
  Shape shape_;
};

// As Python's begin:end:step.
Indices Stepped(int64_t size, std::optional<int64_t> begin, std::optional<int64_t> end,
                int64_t step) {
  Require(step != 0, "a stride cannot be 0");
  step = std::clamp(step, -kMaxElements, kMaxElements);
  const int64_t low = step > 0 ? 0 : -1, high = low + size;
  const auto within = [&](int64_t i) { return std::clamp(i < 0 ? i + size : i, low, high); };
  const int64_t first = begin ? within(*begin) : step > 0 ? low : high;
  const int64_t stop = end ? within(*end) : step > 0 ? high : low;
  const int64_t length = std::max<int64_t>(step > 0 ? stop - first : first - stop, 0);
  return Indices(DivideUp(length, std::abs(step)), step, first);
}

Values StridedSlice(const Translation& t) {
  const Shape begin = t.Ints(1), end = t.Ints(2), steps = t.Ints(3);
  Require(begin.size() == end.size() && end.size() == steps.size() && end.size() < 64,
          "begin, end and strides must have the same length");
  const auto has = [&](const char* mask, size_t i) { return t.node.IntOr(mask, 0) >> i & 1; };
  Selection selection(t, t[0]);
  for (size_t i = 0; i < begin.size(); ++i) {
    if (has("ellipsis_mask", i)) {
      size_t later = 0;
      for (size_t j = i + 1; j < begin.size(); ++j) later += !has("new_axis_mask", j);
      selection.TakeWhole(selection.axes_left() - std::min(later, selection.axes_left()));
    } else if (has("new_axis_mask", i)) {
      selection.AddAxis();
    } else if (has("shrink_axis_mask", i)) {
      selection.TakeOne(begin[i]);
    } else {
      const auto unless = [&](const char* mask, int64_t index) {
        return has(mask, i) ? std::nullopt : std::optional(index);
      };
      selection.Take(Stepped(selection.next_size(), unless("begin_mask", begin[i]),
                             unless("end_mask", end[i]), steps[i]));
    }
  }
  return {selection.Finish()};
}

Values Slice(const Translation& t) {
  const Shape begin = t.Ints(1), sizes = t.Ints(2);
  Require(begin.size() == sizes.size(), "begin and size must have the same length");
  Selection selection(t, t[0]);
  for (size_t i = 0; i < begin.size(); ++i) {
    const int64_t rest = selection.next_size() - std::max<int64_t>(begin[i], 0);
    selection.TakeRun(begin[i], sizes[i] == -1 ? rest : sizes[i]);
  }
  return {selection.Finish()};
}

// One size may be -1, for the rest.
Values SplitInto(const Translation& t, Value* input, int axis, Shape sizes,
                 bool drops_axis = false) {
  int64_t rest = input->tensor.shape[axis], first = 0;
  for (int64_t size : sizes) rest -= std::clamp<int64_t>(size, 0, kMaxElements);
  Values parts;
  for (int64_t size : sizes) {
    if (size == -1) size = std::exchange(rest, 0);
    Selection selection(t, input);
    selection.TakeWhole(axis);
    drops_axis ? selection.TakeOne(first) : selection.TakeRun(first, size);
    parts.push_back(selection.Finish());
    first += size;
  }
  Require(rest == 0, "its parts do not make up axis ", axis, " of ", input->tensor.shape);
  return parts;
}

Values SplitEvenly(const Translation& t) {
  const int axis = CheckAxis(t.Int(0), t.ShapeOf(1));
  const int64_t count = t.node.Int("num_split"), size = t.ShapeOf(1)[axis];
  Require(count > 0 && count <= kMaxParts, "num_split cannot be ", count);
  return SplitInto(t, t[1], axis, Shape(count, size / count));
}

Values SplitBySizes(const Translation& t) {
  return SplitInto(t, t[0], CheckAxis(t.Int(2), t.ShapeOf(0)), t.Ints(1));
}

Values Unpack(const Translation& t) {
  const int axis = CheckAxis(t.node.IntOr("axis", 0), t.ShapeOf(0));
  const int64_t count = t.ShapeOf(0)[axis];
  Require(count <= kMaxParts, "it would have over ", kMaxParts, " outputs");
  return SplitInto(t, t[0], axis, Shape(count, 1), true);
}

Values Reverse(const Translation& t) {
  Shape steps(t.ShapeOf(0).size(), 1);
  for (int64_t axis : t.Ints(1)) steps[CheckAxis(axis, t.ShapeOf(0))] = -1;
  Selection selection(t, t[0]);
  for (int64_t step : steps) selection.Take(Stepped(selection.next_size(), {}, {}, step));
  return {selection.Finish()};
}

Values MirrorPad(const Translation& t) {
  const Shape pads = t.Ints(1);
  const int skipped = t.node.String("mode") == "REFLECT";  // The border itself is not repeated.
  Selection selection(t, t[0]);
  for (size_t i = 0; i + 1 < pads.size(); i += 2) {
    const int64_t size = selection.next_size();
    for (const int64_t pad : {pads[i], pads[i + 1]}) {
      Require(pad == 0 || (pad > 0 && pad <= size - skipped), "an axis of ", size,
              " cannot be padded by ", pad);
    }
    Table<int32_t> indices;
    indices.reserve(ElementCount({size + pads[i] + pads[i + 1]}));
    for (int64_t at = -pads[i]; at < size + pads[i + 1]; ++at) {
      indices.push_back(at < 0 ? skipped - 1 - at : at < size ? at : 2 * size - 1 - skipped - at);
    }
    selection.Take(Indices(std::move(indices)));
  }
  return {selection.Finish()};
}

Values Roll(const Translation& t) {
  const Shape &shape = t.ShapeOf(0), shifts = t.Ints(1), axes = t.Ints(2);
  Require(shifts.size() == axes.size(), "shift and axis must have the same length");
  Shape totals(shape.size());
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = CheckAxis(axes[i], shape);
    if (shape[axis])
      totals[axis] = (totals[axis] + shifts[i] % shape[axis] + shape[axis]) % shape[axis];
  }
  Selection selection(t, t[0]);
  for (const int64_t shift : totals) {
    const int64_t size = selection.next_size();
    Table<int32_t> indices(shift ? size : 0);
    for (size_t i = 0; i < indices.size(); ++i) indices[i] = (i + size - shift) % size;
    shift ? selection.Take(Indices(std::move(indices))) : selection.TakeWhole(1);
  }
  return {selection.Finish()};
}

// The slice of the elements' own numbers says where the values go.
Values UpdateSlice(const Translation& t) {
  const int64_t size = t[0]->tensor.Size();
  Value* numbers = t.Reshaped(t.Counting(size), t.ShapeOf(0));
  Value* places = t.Apply("StridedSlice", {numbers, t[1], t[2], t[3]}, t.node);
  const int64_t count = places->tensor.Size();
  Value* values = t.Reshaped(t.Broadcasted(t[4], places->tensor.shape), {count});
  Value* flat = t.Apply("TensorScatterUpdate",
                        {t.Reshaped(t[0], {size}), t.Reshaped(places, {count, 1}), values});
  return {t.Reshaped(flat, t.ShapeOf(0))};
}

}  // namespace

Ops SlicingOps() {
  return {
      Op("MirrorPad", MirrorPad).Reading({1}),
      Op("ReverseV2", Reverse).Reading({1}),
      Op("Roll", Roll).Reading({1, 2}),
      Op("Slice", Slice).Reading({1, 2}),
      Op("Split", SplitEvenly).Reading({0}),
      Op("SplitV", SplitBySizes).Reading({1, 2}),
      Op("StridedSlice", StridedSlice).Reading({1, 2, 3}),
      Op("TensorStridedSliceUpdate", UpdateSlice).Reading({1, 2, 3}),
      Op("Unpack", Unpack),
  };
}

}  // namespace graphpress

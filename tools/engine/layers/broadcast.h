// NumPy's broadcasting of two tensors.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_BROADCAST_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_BROADCAST_H_

#include "tools/engine/layers/operands.h"

namespace graphpress {

inline bool SharesFirstAxis(const Tensor& a, const Tensor& b) {
  return a.shape.size() == b.shape.size() || std::min(a.shape.size(), b.shape.size()) < 2;
}

// Walks the output in runs along which each operand is either contiguous or one repeated value.
class Broadcast {
 public:
  Broadcast(const Shape& a, const Shape& b) {
    int64_t strides[2] = {1, 1};
    for (size_t back = 1; back <= std::max(a.size(), b.size()); ++back) {
      const int64_t sizes[2] = {back <= a.size() ? a[a.size() - back] : 1,
                                back <= b.size() ? b[b.size() - back] : 1};
      Require(sizes[0] == sizes[1] || sizes[0] == 1 || sizes[1] == 1, "shapes ", a, " and ", b,
              " do not broadcast");
      const Dimension next = {sizes[0] == 1 ? sizes[1] : sizes[0],
                              {sizes[0] == 1 ? 0 : strides[0], sizes[1] == 1 ? 0 : strides[1]}};
      shape_.insert(shape_.begin(), next.size);
      ElementCount(shape_);
      for (int i = 0; i < 2; ++i) strides[i] *= sizes[i];
      if (next.size == 1) continue;
      if (!dimensions_.empty() && !dimensions_.back().strides[0] == !next.strides[0] &&
          !dimensions_.back().strides[1] == !next.strides[1]) {
        dimensions_.back().size *= next.size;
      } else {
        dimensions_.push_back(next);
      }
    }
    while (dimensions_.size() < 2) dimensions_.push_back({1, {1, 1}});
  }

  const Shape& shape() const { return shape_; }
  bool Repeats(int operand) const { return !dimensions_[0].strides[operand]; }  // At most one does.
  int64_t run_length() const { return dimensions_[0].size; }

  // The shape of an operand that repeats, once its values are written out along each run.
  Shape WithRunAxes(Shape operand) const {
    operand.insert(operand.begin(), shape_.size() - operand.size(), 1);
    for (int64_t axis = shape_.size(), length = 1; length < run_length(); length *= shape_[axis]) {
      --axis, operand[axis] = shape_[axis];
    }
    return operand;
  }

  // Where many short runs share one row of an operand, as under a gate for each channel, makes them
  // one run. That operand then repeats the whole row. Returns the length of what is repeated.
  int64_t JoinShortRuns(int64_t longest) {
    const Dimension inner = dimensions_[0], outer = dimensions_[1];
    if (Repeats(0) || Repeats(1) || outer.size == 1 || inner.size > longest) return 1;
    dimensions_[1] = {inner.size * outer.size, {outer.strides[0] != 0, outer.strides[1] != 0}};
    dimensions_.erase(dimensions_.begin());
    if (dimensions_.size() < 2) dimensions_.push_back({1, {1, 1}});
    return inner.size;
  }

  // Calls run(index, a_index, b_index, count) on pieces of runs that cover outputs [index, end).
  template <typename Run>
  void ForEachRun(int64_t index, int64_t end, const Run& run) const {
    const Dimension inner = dimensions_[0], outer = dimensions_[1];
    while (index < end) {
      int64_t at[2] = {}, rest = index;
      for (const Dimension& dimension : dimensions_) {
        for (int i = 0; i < 2; ++i) at[i] += rest % dimension.size * dimension.strides[i];
        rest /= dimension.size;
      }
      // The following runs of the second dimension need no division.
      int64_t skipped = index % inner.size, runs = outer.size - index / inner.size % outer.size;
      for (; runs > 0 && index < end; --runs, skipped = 0) {
        const int count = std::min(end - index, inner.size - skipped);
        run(index, at[0], at[1], count);
        index += count;
        for (int i = 0; i < 2; ++i) at[i] += outer.strides[i] - skipped * inner.strides[i];
      }
    }
  }

 private:
  struct Dimension {
    int64_t size;
    int64_t strides[2];
  };
  Shape shape_;
  std::vector<Dimension> dimensions_;  // Innermost first.
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_BROADCAST_H_

// Layers whose every output element is a copy of an input element, of any type.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_REARRANGEMENT_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_REARRANGEMENT_H_

#include "tools/engine/layers/operands.h"

namespace graphpress {

// Along an axis of the output, what each index adds to the place of the element in the input.
class Offsets {
 public:
  Offsets(int64_t count, int64_t stride, int64_t first = 0)
      : count_(count), stride_(stride), first_(first) {}
  explicit Offsets(Table<int32_t> listed) : count_(listed.size()), listed_(std::move(listed)) {}

  int64_t size() const { return count_; }
  int64_t operator[](int64_t i) const {
    return first_ + stride_ * (listed_.empty() ? i : listed_[i]);
  }
  void Multiply(int64_t factor) { stride_ *= factor, first_ *= factor; }
  bool AreSpacedBy(int64_t stride) const;

 private:
  int64_t count_, stride_ = 1, first_ = 0;
  Table<int32_t> listed_;
};

// The place in the input, for an index that counts through these axes.
inline int64_t PlaceOf(const std::vector<Offsets>& axes, uint32_t index) {
  int64_t place = 0;
  for (auto axis = axes.rbegin(); axis != axes.rend(); index /= uint32_t(axis++->size())) {
    place += (*axis)[index % uint32_t(axis->size())];
  }
  return place;
}

class Rearrangement : public Layer {
 public:
  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const final;

  static Shape Strides(const Shape& shape);

 private:
  virtual Shape OutputShape(const Shape& input) const = 0;
  // For an output that is not empty. Several may stand for one of its axes.
  virtual std::vector<Offsets> Axes(const Shape& input, const Shape& output) const = 0;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_REARRANGEMENT_H_

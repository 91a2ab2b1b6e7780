#include "tools/engine/layers/blocks.h"

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/numbers.h"
#include "tools/engine/layers/rearrangement.h"

namespace graphpress {

Part::Part(const Shape& whole, const Shape& indices) {
  Require(indices.empty() || indices.size() == whole.size(), "shape ", whole, " has no part ",
          indices);
  const Shape all_strides = Rearrangement::Strides(whole);
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    const int64_t index = indices.empty() ? -1 : indices[axis];
    Require(index >= -1 && index < whole[axis], "shape ", whole, " has no part ", indices);
    if (index < 0) shape.push_back(whole[axis]), strides.push_back(all_strides[axis]);
    if (index > 0) first += index * all_strides[axis];
  }
}

BlockRuns::BlockRuns(const Part& part, const Shape& block, const Tensor& starts)
    : part_(part), block_(block), size_(ElementCount(block)), outer_axes_(block.size()) {
  const Shape& whole = part.shape;
  Require(starts.Size() == int64_t(whole.size()) &&
              std::equal(block.begin(), block.end(), whole.begin(), whole.end(), std::less_equal()),
          "a block of shape ", block, " with ", starts.Size(), " starts does not fit in ", whole);
  while (outer_axes_ > 0 && part.strides[outer_axes_ - 1] == length_) {
    length_ *= block[--outer_axes_];
  }
}

int64_t BlockRuns::FirstPlace(const Tensor& starts) const {
  int64_t first = part_.first;
  for (size_t axis = 0; axis < block_.size(); ++axis) {
    first += part_.strides[axis] *
             std::clamp<int64_t>(IntAt(starts, axis), 0, part_.shape[axis] - block_[axis]);
  }
  return first;
}

int64_t BlockRuns::OffsetOfRun(int64_t run) const {
  int64_t offset = 0;
  for (size_t axis = outer_axes_; axis-- > 0; run /= block_[axis]) {
    offset += run % block_[axis] * part_.strides[axis];
  }
  return offset;
}

namespace {

class CacheWrite : public Layer {
 public:
  explicit CacheWrite(const LayerSource& source) : indices_(source.node.IntsIfAny("part")) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kAny, Role::kAny, Role::kAny});
    const Tensor &cache = *inputs[0], &update = *inputs[1], &starts = *inputs[2];
    CheckType(update, cache.type, "the update");
    output = {cache.type, cache.shape};
    const BlockRuns runs(Part(cache.shape, indices_), update.shape, starts);
    Execution execution = {[&, runs, copy = Unchanged(cache, output).run](const Workers& workers) {
      if (output.data != cache.data) copy(workers);
      const int bytes = ElementBytes(output.type);
      runs.ForEach(starts, [&](int64_t to, int64_t from, int64_t length) {
        std::memmove(output.As<char>() + to * bytes, update.As<char>() + from * bytes,
                     length * bytes);
      });
    }};
    execution.updates_first_input = true;
    return execution;
  }

 private:
  Shape indices_;
};

}  // namespace

std::unique_ptr<Layer> MakeCacheWrite(const LayerSource& source) {
  return std::make_unique<CacheWrite>(source);
}

}  // namespace graphpress

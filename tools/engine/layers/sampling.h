// Where TensorFlow's resizing ops sample their input.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLING_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLING_H_

#include <algorithm>
#include <cmath>
#include <utility>

#include "tools/engine/layers/layer.h"
#include "tools/kernels/memory_limit.h"

namespace graphpress {

class Sampling {
 public:
  explicit Sampling(const Node& node)
      : size_(node.Ints("size")),
        is_relative_(node.Bool("relative")),
        aligns_corners_(node.Bool("align_corners")),
        uses_centers_(node.Bool("half_pixel_centers")) {
    Require(size_.size() == 2 && ElementCount(size_) > 0, "size must be a height and a width");
  }

  Shape OutputShape(const Shape& input) const {
    Require(input.size() == 4 && input[1] > 0 && input[2] > 0, "shape ", input, " is not an image");
    const Shape output = {input[0], size_[0] * (is_relative_ ? input[1] : 1),
                          size_[1] * (is_relative_ ? input[2] : 1), input[3]};
    ElementCount(output);
    return output;
  }

  int64_t Nearest(int64_t index, int64_t from, int64_t to) const {
    const float place = Place(index, from, to);
    return std::min<int64_t>(aligns_corners_ ? std::round(place) : std::floor(place), from - 1);
  }

  Table<Between> Neighbours(int64_t from, int64_t to) const {
    Table<Between> neighbours;
    neighbours.reserve(to);
    for (int64_t index = 0; index < to; ++index) {
      const float place = Place(index, from, to) - (uses_centers_ ? 0.5f : 0);
      neighbours.push_back({std::clamp<int64_t>(std::floor(place), 0, from - 1),
                            std::clamp<int64_t>(std::ceil(place), 0, from - 1),
                            place - std::floor(place)});
    }
    return neighbours;
  }

 private:
  float Place(int64_t index, int64_t from, int64_t to) const {
    const int less = aligns_corners_ && to > 1;
    return (index + (uses_centers_ ? 0.5f : 0)) * ((from - less) / static_cast<float>(to - less));
  }

  Shape size_;
  bool is_relative_, aligns_corners_, uses_centers_;
};

// The two input rows that an output row lies between, as floats. The next output row mostly needs
// one or both again.
class NeighbourRows {
 public:
  NeighbourRows(float* upper, float* lower) : lines_{upper, lower} {}

  // Calls load(row, line) for each that it does not hold yet. `top` is the image's first row.
  template <typename Load>
  void MoveTo(int64_t top, const Between& y, const Load& load) {
    const int64_t wanted[] = {top + y.first, top + y.second};
    if (held_[0] != wanted[0]) std::swap(held_[0], held_[1]), std::swap(lines_[0], lines_[1]);
    for (const int i : {0, 1}) {
      if (held_[i] != wanted[i]) load(wanted[i], lines_[i]);
      held_[i] = wanted[i];
    }
  }

  const float* upper() const { return lines_[0]; }
  const float* lower() const { return lines_[1]; }

 private:
  float* lines_[2];
  int64_t held_[2] = {-1, -1};
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLING_H_

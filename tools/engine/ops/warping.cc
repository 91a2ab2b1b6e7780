// Affine and projective warps of images. Places are floats, as in TensorFlow, so that the same
// pixel is the nearest.

#include <cmath>

#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

enum class Fill { kConstant, kNearest, kReflect, kWrap };

Fill FillOf(const Node& node) {
  constexpr std::string_view kNames[] = {"CONSTANT", "NEAREST", "REFLECT", "WRAP"};
  const std::string_view name = node.StringOr("fill_mode", kNames[0]);
  const auto* found = std::find(std::begin(kNames), std::end(kNames), name);
  Require(found != std::end(kNames), "there is no fill_mode '", name, "'");
  return static_cast<Fill>(found - kNames);
}

// Moves a place that is outside an axis to the one that it is filled from.
float Inside(Fill fill, float place, float size) {
  if (fill == Fill::kConstant || (place >= 0 && place <= size - 1)) return place;
  if (size <= 1) return 0;
  if (fill == Fill::kReflect) {
    place -= 2 * size * std::trunc(place / (2 * size));
    place = place < -size  ? place + 2 * size
            : place < 0    ? -place - 1
            : place < size ? place
                           : 2 * size - place - 1;
  } else if (fill == Fill::kWrap) {
    place -= size * (std::trunc(place / (size - 1)) - (place < 0));
  }
  return std::clamp(place, 0.f, size - 1);
}

// One channel of one image.
struct Plane {
  float At(float y, float x) const {
    const bool is_inside = y >= 0 && double{y} < height && x >= 0 && double{x} < width;
    return is_inside ? values[(int64_t(y) * width + int64_t(x)) * channels] : outside;
  }
  float Nearest(float y, float x) const { return At(std::round(y), std::round(x)); }
  float Bilinear(float y, float x) const {
    const float top = std::floor(y), left = std::floor(x);
    const auto along = [&](float row) {
      return (left + 1 - x) * At(row, left) + (x - left) * At(row, left + 1);
    };
    return (top + 1 - y) * along(top) + (y - top) * along(top + 1);
  }

  const float* values;
  int64_t height, width, channels;
  float outside;
};

Values Warp(const Translation& t) {
  const Shape &from = t.ShapeOf(0), &maps = t.ShapeOf(1), size = t.Ints(2);
  Require(from.size() == 4 && size.size() == 2, "it needs images, and a height and a width");
  Require(maps == Shape{1, 8} || maps == Shape{from[0], 8},
          "it needs 8 numbers for each image or for all, not shape ", maps);
  CheckType(t[1]->tensor, DataType::kFloat, "the transforms");
  const Fill fill = FillOf(t.node);
  const bool blends = t.node.String("interpolation") == "BILINEAR";
  const int64_t height = from[1], width = from[2], channels = from[3];
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers& workers) {
    const float outside = *inputs[2]->As<float>();
    const auto warp = [&](int64_t pixel) {
      const int64_t image = pixel / size[1] / size[0];
      const float row = pixel / size[1] % size[0], column = pixel % size[1];
      const float* m = inputs[1]->As<float>() + image % maps[0] * 8;
      const float divisor = m[6] * column + m[7] * row + 1;
      const float x = Inside(fill, (m[0] * column + m[1] * row + m[2]) / divisor, width);
      const float y = Inside(fill, (m[3] * column + m[4] * row + m[5]) / divisor, height);
      const float* values = inputs[0]->As<float>() + image * height * width * channels;
      for (int64_t channel = 0; channel < channels; ++channel) {
        const Plane plane = {values + channel, height, width, channels, outside};
        output.As<float>()[pixel * channels + channel] = divisor == 0 ? outside
                                                         : blends     ? plane.Bilinear(y, x)
                                                                      : plane.Nearest(y, x);
      }
    };
    ForEachRange(workers, output.Size() / channels, 8 * channels,
                 [&](int64_t pixel, int64_t end, uint8_t*) {
                   while (pixel < end) warp(pixel++);
                 });
  };
  // The value for the outside is first rounded to the image's type.
  Value* outside = t.inputs.size() > 3 ? t[3] : t.Scalar(DataType::kFloat, 0);
  outside = t.Cast(t.Cast(t.Reshaped(outside, {1}), t.TypeOf(0)), DataType::kFloat);
  Value* warped = t.Compute({DataType::kFloat, {from[0], size[0], size[1], channels}},
                            {t.Cast(t[0], DataType::kFloat), t[1], outside}, work);
  return {t.Cast(warped, t.TypeOf(0))};
}

}  // namespace

Ops WarpingOps() {
  return {Op("ImageProjectiveTransformV2", Warp).Reading({2}),
          Op("ImageProjectiveTransformV3", Warp).Reading({2})};
}

}  // namespace graphpress

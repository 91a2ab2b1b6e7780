// Conversions between red, green and blue, and hue, saturation and value.

#include <array>
#include <cmath>

#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

using Color = std::array<double, 3>;

Color ToHsv(const Color& rgb) {
  const auto [red, green, blue] = rgb;
  const double value = std::max({red, green, blue}), range = value - std::min({red, green, blue});
  const double sixths = red == value     ? (green - blue) / range
                        : green == value ? (blue - red) / range + 2
                                         : (red - green) / range + 4;
  return {range > 0 ? sixths / 6 + (sixths < 0) : 0, value > 0 ? range / value : 0, value};
}

Color ToRgb(const Color& hsv) {
  const double sixths = hsv[0] * 6;
  Color rgb = {std::abs(sixths - 3) - 1, 2 - std::abs(sixths - 2), 2 - std::abs(sixths - 4)};
  for (double& each : rgb) each = (1 + hsv[1] * (std::clamp(each, 0., 1.) - 1)) * hsv[2];
  return rgb;
}

template <Color (*kConvert)(const Color&)>
Values Convert(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  Require(shape[CheckAxis(-1, shape)] == 3, "it needs 3 channels, not shape ", shape);
  const auto work = [](const Inputs& inputs, const Tensor& output, const Workers& workers) {
    ForEachRange(workers, output.Size() / 3, 16, [&](int64_t pixel, int64_t end, uint8_t*) {
      for (Color color; pixel < end; ++pixel) {
        LoadAs(*inputs[0], 3 * pixel, 3, color.data());
        StoreFrom(kConvert(color).data(), 3, output, 3 * pixel);
      }
    });
  };
  return {t.Compute(t[0]->tensor, {t[0]}, work)};
}

}  // namespace

Ops ColorOps() {
  return {Op("HSVToRGB", Convert<ToRgb>).On(kReals), Op("RGBToHSV", Convert<ToHsv>).On(kReals)};
}

}  // namespace graphpress

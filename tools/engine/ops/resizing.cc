// Resizing of images.

#include <cmath>

#include "tools/engine/layers/float_images.h"
#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

Node SamplingAttributes(const Translation& t) {
  return Node()
      .SetInts("size", t.Ints(1))
      .SetBool("relative", false)
      .SetBool("align_corners", t.node.BoolOr("align_corners", false))
      .SetBool("half_pixel_centers", t.node.BoolOr("half_pixel_centers", false));
}

Values Bilinear(const Translation& t) {
  return {t.Add(MakeFloatResizeBilinear(Sampling(SamplingAttributes(t))),
                {t.Cast(t[0], DataType::kFloat)})};
}

Values Nearest(const Translation& t) {
  return {t.Reuse("Int8ResizeNearest", SamplingAttributes(t), {t[0]})};
}

// Calls add_taps(axis, input size, output size, output index, taps) along the height and the width.
Values Resampled(const Translation& t,
                 const std::function<void(int, int64_t, int64_t, int64_t, Table<Tap>&)>& add_taps) {
  const Shape &from = t.ShapeOf(0), to = Sampling(SamplingAttributes(t)).OutputShape(from);
  Value* image = t.Cast(t[0], DataType::kFloat);
  for (const int axis : {1, 2}) {
    Table<Tap> taps;
    for (int64_t index = 0; index < to[axis]; ++index)
      add_taps(axis, from[axis], to[axis], index, taps);
    image = t.Add(MakeResampling(axis, to[axis], std::move(taps)), {image});
  }
  return {image};
}

// Makes the weights from `first` on add up to one.
void Normalize(Table<Tap>& taps, size_t first) {
  float total = 0;
  for (size_t i = first; i < taps.size(); ++i) total += taps[i].weight;
  if (std::abs(total) < 1e-35f) taps.resize(first);
  for (size_t i = first; i < taps.size(); ++i) taps[i].weight /= total;
}

// Keys's kernel, of a distance.
float Cubic(float x, float a) {
  return x >= 2   ? 0
         : x >= 1 ? ((a * x - 5 * a) * x + 8 * a) * x - 4 * a
                  : ((a + 2) * x - (a + 3)) * x * x + 1;
}

Values Bicubic(const Translation& t) {
  const bool uses_centers = t.node.BoolOr("half_pixel_centers", false),
             aligns = t.node.BoolOr("align_corners", false);
  return Resampled(t, [=](int, int64_t from, int64_t to, int64_t index, Table<Tap>& taps) {
    const int less = aligns && to > 1;
    const float half = uses_centers ? 0.5f : 0,
                place = (index + half) * ((from - less) / float(to - less)) - half;
    // TensorFlow reads its weights from a table of 1024 fractions.
    const float fraction = std::rint((place - std::floor(place)) * 1024) / 1024;
    const size_t first = taps.size();
    for (int offset = -1; offset <= 2; ++offset) {
      const int64_t source = int64_t(std::floor(place)) + offset,
                    inside = std::clamp<int64_t>(source, 0, from - 1);
      if (uses_centers && inside != source) continue;
      taps.push_back({int32_t(index), int32_t(inside),
                      Cubic(std::abs(offset - fraction), uses_centers ? -0.5f : -0.75f)});
    }
    if (uses_centers) Normalize(taps, first);
  });
}

Values Area(const Translation& t) {
  const bool aligns = t.node.BoolOr("align_corners", false);
  return Resampled(t, [=](int, int64_t from, int64_t to, int64_t index, Table<Tap>& taps) {
    const int less = aligns && to > 1;
    const float scale = (from - less) / float(to - less), start = index * scale,
                end = (index + 1) * scale;
    for (int64_t source = std::floor(start); source < std::ceil(end); ++source) {
      const float covered = std::min<float>(source + 1, end) - std::max<float>(source, start);
      taps.push_back({int32_t(index), int32_t(std::min(source, from - 1)), covered / scale});
    }
  });
}

struct ResamplingKernel {
  std::string_view name;
  float radius;
  float (*weight)(float distance, float radius);
};

float Lanczos(float x, float radius) {
  constexpr float kPi = 3.14159265f;
  return x > radius ? 0
         : x <= 1e-3f
             ? 1
             : radius * std::sin(kPi * x) * std::sin(kPi * x / radius) / (kPi * kPi * x * x);
}

float Mitchell(float x, float) {
  return x >= 2   ? 0
         : x >= 1 ? ((-7.f / 18 * x + 2) * x - 10.f / 3) * x + 16.f / 9
                  : (7.f / 6 * x - 2) * x * x + 8.f / 9;
}

constexpr ResamplingKernel kKernels[] = {
    {"box", 1, [](float x, float) { return x < 0.5f    ? 1
                                           : x == 0.5f ? 0.5f
                                                       : 0; }},
    {"gaussian", 1.5, [](float x, float radius) { return x < radius ? std::exp(-2 * x * x) : 0; }},
    {"keyscubic", 2, [](float x, float) { return Cubic(x, -0.5f); }},
    {"lanczos1", 1, Lanczos},
    {"lanczos3", 3, Lanczos},
    {"lanczos5", 5, Lanczos},
    {"mitchellcubic", 2, Mitchell},
    {"triangle", 1, [](float x, float) { return std::max(1 - x, 0.f); }},
};

Values ScaleAndTranslate(const Translation& t) {
  const std::string_view name = t.node.StringOr("kernel_type", "lanczos3");
  const auto* kernel = std::find_if(std::begin(kKernels), std::end(kKernels),
                                    [&](const auto& each) { return each.name == name; });
  Require(kernel != std::end(kKernels), "there is no kernel_type '", name, "'");
  const std::vector<float> scales = t.Floats(2), shifts = t.Floats(3);
  Require(scales.size() == 2 && shifts.size() == 2 && scales[0] > 0 && scales[1] > 0,
          "it needs two positive scales and two translations");
  const bool smooths = t.node.BoolOr("antialias", true);
  return Resampled(t, [&](int axis, int64_t from, int64_t, int64_t index, Table<Tap>& taps) {
    const float inverse = 1 / scales[axis - 1], width = smooths ? std::max(inverse, 1.f) : 1;
    const float place = (index + 0.5f) * inverse + -inverse * shifts[axis - 1];
    if (!(place >= 0 && place <= from)) return;
    const auto inside = [&](float source) {
      return int64_t(std::clamp<double>(source, 0, from - 1));
    };
    const size_t first = taps.size();
    const float reach = kernel->radius * width;
    for (int64_t source = inside(std::ceil(place - reach - 0.5f));
         source <= inside(std::floor(place + reach - 0.5f)); ++source) {
      taps.push_back(
          {int32_t(index), int32_t(source),
           kernel->weight(std::abs((source + 0.5f - place) * (1 / width)), kernel->radius)});
    }
    Normalize(taps, first);
  });
}

}  // namespace

Ops ResizingOps() {
  return {Op("ResizeArea", Area).Reading({1}), Op("ResizeBicubic", Bicubic).Reading({1}),
          Op("ResizeBilinear", Bilinear).Reading({1}),
          Op("ResizeNearestNeighbor", Nearest).Reading({1}),
          Op("ScaleAndTranslate", ScaleAndTranslate).Reading({1, 2, 3})};
}

}  // namespace graphpress

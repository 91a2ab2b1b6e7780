// Exponentials and logarithms with no branch or call, so that compilers vectorize loops of them.
// They are within a few units of the last place.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_FLOAT_MATH_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_FLOAT_MATH_H_

#include <cmath>
#include <cstdint>
#include <cstring>

namespace graphpress {

inline uint32_t BitsOf(float value) {
  uint32_t bits;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

inline float FloatOfBits(uint32_t bits) {
  float value;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

// e^x = (1 + rest) * 2^exponent
struct SplitExponential {
  [[gnu::always_inline]] explicit SplitExponential(float x) {
    constexpr float kRounder = 0x1.8p23f;  // A sum with it has no bits for a fraction.
    x = x < -104 ? -104 : x > 89 ? 89 : x;
    const float shifted = x * 1.44269504f + kRounder, whole = shifted - kRounder;
    const float r = x - whole * 0.693359375f + whole * 2.12194440e-4f;  // ln 2, in two parts.
    rest =
        r +
        r * r *
            (1.f / 2 +
             r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120 + r * (1.f / 720 + r * (1.f / 5040))))));
    exponent = BitsOf(shifted) - BitsOf(kRounder);
  }

  static float TwoToThe(int32_t exponent) { return FloatOfBits((uint32_t(exponent) + 127) << 23); }

  float rest;
  int32_t exponent;
};

[[gnu::always_inline]] inline float Exp(float x) {
  const SplitExponential e(x);
  // In two halves, since the whole power may lie past the floats.
  return (1 + e.rest) * e.TwoToThe(e.exponent >> 1) * e.TwoToThe(e.exponent - (e.exponent >> 1));
}

// e^x - 1, for x that is not positive.
[[gnu::always_inline]] inline float NegativeExpm1(float x) {
  const SplitExponential e(x < -80 ? -80 : x);
  return e.rest * e.TwoToThe(e.exponent) + (e.TwoToThe(e.exponent) - 1);
}

// ln(1 + x) = 2 atanh(x / (2 + x)), for x from -0.5 to 1.
[[gnu::always_inline]] inline float SmallLog1p(float x) {
  const float s = x / (2 + x), q = s * s;
  return s * (2 + q * (2.f / 3 +
                       q * (2.f / 5 +
                            q * (2.f / 7 + q * (2.f / 9 + q * (2.f / 11 + q * (2.f / 13)))))));
}

[[gnu::always_inline]] inline float Log(float x) {
  const int32_t exponent = static_cast<int32_t>(BitsOf(x) - BitsOf(0.70710678f)) >> 23;
  const float mantissa = FloatOfBits(BitsOf(x) - (uint32_t(exponent) << 23));
  const float usual = SmallLog1p(mantissa - 1) + exponent * 0.693147181f;
  return x == 0 ? -INFINITY : x < 0 ? NAN : x < INFINITY ? usual : x;
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_FLOAT_MATH_H_

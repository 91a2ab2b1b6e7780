// The activations that are more than a clamp, for one float or a vector of them.
//
// They use only operations that IEEE 754 defines exactly, so every path gives the same bits. GELU
// is within 3e-5 of the true function, fast GELU within 4e-4, fast swish within 7e-4, and the
// others within 4e-6 of their value, or of 1.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_CURVES_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_CURVES_H_

#ifdef __FMA__
#include <immintrin.h>
#elif defined(__ARM_NEON)
#include <arm_neon.h>
#endif

#include "tools/kernels/simd/common.h"

namespace graphpress {
namespace {

template <typename T>
GRAPHPRESS_INLINE T Filled(float value) {
  return value - T{};
}

// a * b + c, rounded once. The last two may be single floats.
template <typename T, typename B, typename C>
GRAPHPRESS_INLINE T Fused(T a, B factor, C addend) {
  const T b = factor - T{}, c = addend - T{};
  if constexpr (sizeof(T) == sizeof(float)) {
    return __builtin_fmaf(a, b, c);
#ifdef __FMA__
  } else if constexpr (sizeof(T) == 32) {
    return _mm256_fmadd_ps(a, b, c);
  } else if constexpr (sizeof(T) == 64) {
    return _mm512_fmadd_ps(a, b, c);
#elif defined(__ARM_NEON) && defined(__ARM_FEATURE_FMA)
  } else if constexpr (sizeof(T) == 16) {
    return vfmaq_f32(c, a, b);
#endif
  } else {
    for (size_t i = 0; i < sizeof(T) / sizeof(float); ++i) a[i] = __builtin_fmaf(a[i], b[i], c[i]);
    return a;
  }
}

// NaN passes through both. For a constant bound, GCC would compare and blend.
template <typename T>
GRAPHPRESS_INLINE T AtMost(T x, float bound) {
#ifdef __FMA__
  if constexpr (sizeof(T) == 32) return _mm256_min_ps(Filled<T>(bound), x);
  if constexpr (sizeof(T) == 64) return _mm512_min_ps(Filled<T>(bound), x);
#elif defined(__aarch64__)
  if constexpr (sizeof(T) == 16) return vminq_f32(Filled<T>(bound), x);
#endif
  return Filled<T>(bound) < x ? Filled<T>(bound) : x;
}
template <typename T>
GRAPHPRESS_INLINE T AtLeast(T x, float bound) {
#ifdef __FMA__
  if constexpr (sizeof(T) == 32) return _mm256_max_ps(Filled<T>(bound), x);
  if constexpr (sizeof(T) == 64) return _mm512_max_ps(Filled<T>(bound), x);
#elif defined(__aarch64__)
  if constexpr (sizeof(T) == 16) return vmaxq_f32(Filled<T>(bound), x);
#endif
  return Filled<T>(bound) > x ? Filled<T>(bound) : x;
}

template <typename T>
GRAPHPRESS_INLINE T Magnitude(T x) {
  if constexpr (sizeof(T) == sizeof(float)) {
    return __builtin_fabsf(x);
  } else {
    typedef uint32_t Bits __attribute__((vector_size(sizeof(T))));
    return T(Bits(x) & 0x7fffffff);
  }
}

// It may give the bound for NaN.
template <typename T>
GRAPHPRESS_INLINE T MagnitudeAtMost(T x, float bound) {
#ifdef __AVX512DQ__
  constexpr int kLeastMagnitudeWithoutSign = 0b1010;
  if constexpr (sizeof(T) == 64)
    return _mm512_range_ps(x, Filled<T>(bound), kLeastMagnitudeWithoutSign);
#endif
  return AtMost(Magnitude(x), bound);
}

constexpr float kLog2OfE = 1.44269504f;
// Leaves room to scale a result without meeting denormals, which are slow on some CPUs.
constexpr float kLargestExponent = 100;

// Added to an exponent, it leaves the nearest whole one in the last bits, as a float holds it.
constexpr float kExponentRounder = (3 << 22) + 127;

// `rounded` is such a sum.
template <typename T>
GRAPHPRESS_INLINE T TwoToTheWhole(T rounded) {
  if constexpr (sizeof(T) == sizeof(float)) {
    uint32_t bits;
    memcpy(&bits, &rounded, sizeof bits);
    bits <<= 23;
    memcpy(&rounded, &bits, sizeof bits);
    return rounded;
  } else {
    typedef uint32_t Bits __attribute__((vector_size(sizeof(T))));
    return T(Bits(rounded) << 23);
  }
}

// For what that rounding takes off.
template <typename T>
GRAPHPRESS_INLINE T TwoToTheFraction(T rest) {
  const T upper = Fused(Fused(rest, 0.00958287326f, 0.0559064813f), rest, 0.240240986f);
  return Fused(Fused(upper, rest, 0.693124187f), rest, 1.0f);
}

// For x within kLargestExponent of zero.
template <typename T>
GRAPHPRESS_INLINE T TwoToThe(T x) {
  const T rounded = x + kExponentRounder;
  return TwoToTheFraction(x - (rounded - kExponentRounder)) * TwoToTheWhole(rounded);
}

// numerator / (1 + 2 ^ exponent)
template <typename T>
GRAPHPRESS_INLINE T Logistic(T numerator, T exponent) {
  const T x = AtLeast(AtMost(exponent, kLargestExponent), -kLargestExponent);
  const T rounded = x + kExponentRounder;
  return numerator /
         Fused(TwoToTheFraction(x - (rounded - kExponentRounder)), TwoToTheWhole(rounded), 1.0f);
}

template <Curve kCurve, typename T>
GRAPHPRESS_INLINE T CurveAt(T x, T slope) {
  if constexpr (kCurve == Curve::kPrelu) {
    return x < T{} ? x * slope : x;
  } else if constexpr (kCurve == Curve::kSigmoid) {
    return Logistic(Filled<T>(1), x * -kLog2OfE);
  } else if constexpr (kCurve == Curve::kTanh) {
    // Near zero the difference would lose its digits, and a series keeps them.
    const T square = x * x;
    const T series = x + x * square * (square * (2.0f / 15) - 1.0f / 3);
    return square < Filled<T>(0.04f) ? series : Logistic(Filled<T>(2), x * (-2 * kLog2OfE)) - 1.0f;
  } else if constexpr (kCurve == Curve::kSwish) {
    return Logistic(x, x * -kLog2OfE);
  } else if constexpr (kCurve == Curve::kHardSigmoid) {
    return AtLeast(AtMost(Fused(x, 1.0f / 6, 0.5f), 1), 0);
  } else if constexpr (kCurve == Curve::kHardSwish) {
    return Fused(x, CurveAt<Curve::kHardSigmoid>(x, slope), 0.0f);  // A product could be -0.
  } else if constexpr (kCurve == Curve::kGelu) {
    const T square = AtMost(x * x, 36);
    const T rest = Fused(square, 0.000703037874f * kLog2OfE, -0.0740113199f * kLog2OfE);
    return Logistic(x, x * Fused(square, rest, -1.59501574f * kLog2OfE));
  } else if constexpr (kCurve == Curve::kGeluTanh) {
    constexpr float kFactor = -1.59576912f * kLog2OfE;
    return Logistic(x, x * Fused(x * x, 0.044715f * kFactor, kFactor));
  } else if constexpr (kCurve == Curve::kFastGelu) {
    // The normal distribution's tail is the square of a polynomial, which ends at zero.
    const T t = MagnitudeAtMost(x, 3.8016419f);
    const T upper = Fused(Fused(t, -0.00603666f, 0.0482505796f), t, -0.0713370203f);
    const T root = Fused(Fused(upper, t, -0.280705813f), t, 0.708003303f);
    return Fused(root * root, -t, AtLeast(x, 0));
  } else if constexpr (kCurve == Curve::kFastSwish) {
    // The logistic tail is longer, and takes an eighth power. That spares a division.
    const T t = MagnitudeAtMost(x, 11.3432833f);
    const T upper = Fused(Fused(t, -0.000149603781f, 0.00271516088f), t, -0.0135999915f);
    const T root = Fused(Fused(upper, t, -0.0575796778f), t, 0.917004043f);
    const T square = root * root, fourth = square * square;
    return Fused(fourth * fourth, -t, AtLeast(x, 0));
  } else if constexpr (kCurve == Curve::kElu) {
    const T power = TwoToThe(AtLeast(AtMost(x, 0) * kLog2OfE, -kLargestExponent));
    const T series = Fused(x * x, 0.5f, x);
    return x < T{} ? (x < Filled<T>(-0.01f) ? power - 1.0f : series) * slope : x;
  } else if constexpr (kCurve == Curve::kSoftplus) {
    // The series of log(1 + power) = 2 atanh(ratio).
    const T power = TwoToThe(AtLeast(Magnitude(x) * -kLog2OfE, -kLargestExponent));
    const T ratio = power / (power + 2.0f), square = ratio * ratio;
    const T upper =
        Fused(Fused(Fused(square, 2.0f / 11, 2.0f / 9), square, 2.0f / 7), square, 0.4f);
    return Fused(Fused(Fused(upper, square, 2.0f / 3), square, 2.0f), ratio, AtLeast(x, 0));
  } else if constexpr (kCurve == Curve::kMish) {
    const T power = TwoToThe(AtLeast(AtMost(x, 20) * kLog2OfE, -kLargestExponent));
    const T grown = power * (power + 2.0f);
    return x * (grown / (grown + 2.0f));
  } else {
    return x;
  }
}

constexpr bool IsFast(Curve curve) {
  return curve == Curve::kFastGelu || curve == Curve::kFastSwish;
}

// The step before or after a curve.
template <bool kIsFast, typename T, typename Addend>
GRAPHPRESS_INLINE T ScaledAndShifted(T x, T factor, Addend addend) {
  if constexpr (kIsFast) return Fused(x, factor, addend);
  return x * factor + addend;
}

template <Curve kCurve>
struct CurveTag {
  static constexpr Curve kValue = kCurve;
};

// Calls action(CurveTag<curve>()), so that each curve gets a loop of its own.
template <int kIndex = 0, typename Action>
GRAPHPRESS_INLINE auto WithCurve(Curve curve, const Action& action) {
  if constexpr (Curve(kIndex) != Curve::kMish) {
    if (curve != Curve(kIndex)) return WithCurve<kIndex + 1>(curve, action);
  }
  return action(CurveTag<Curve(kIndex)>());
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_CURVES_H_

// TensorFlow's ops that work value by value. Each line here is all that the engine needs for one.

#include "tools/engine/layers/elementwise.h"
#include "tools/engine/layers/float_math.h"

namespace graphpress {
namespace {

// A loop that applies `expression` to each `x`, or each `x` and `y`. Only floats and bools get
// vector code.
#define LOOP(Wide, expression)                                            \
  [](const Wide* a, const Wide* b, int count, Wide* __restrict results) { \
    for (int i = 0; i < count; ++i) {                                     \
      [[maybe_unused]] const Wide x = a[i], y = b[i];                     \
      results[i] = (expression);                                          \
      if (sizeof(Wide) > sizeof(float)) asm volatile("");                 \
    }                                                                     \
  }
#define FLOATS(expression) LOOP(float, expression)
#define DOUBLES(expression) LOOP(double, expression)
#define INTEGERS(expression) LOOP(int64_t, expression)
// Each gives the three loops.
#define SLOW_REALS(expression) nullptr, DOUBLES(expression), nullptr
#define REALS(expression) FLOATS(expression), DOUBLES(expression), nullptr
#define NUMBERS(expression) FLOATS(expression), DOUBLES(expression), INTEGERS(expression)
#define ONLY_INTEGERS(expression) nullptr, nullptr, INTEGERS(expression)
#define LOGICAL(expression) ONLY_INTEGERS(expression), false, LOOP(uint8_t, expression)
// Integers wrap around, as TensorFlow's do.
#define WRAPPING(expression)               \
  FLOATS(expression), DOUBLES(expression), \
      INTEGERS(([](uint64_t x, [[maybe_unused]] uint64_t y) { return expression; }(x, y)))

int64_t Quotient(int64_t x, int64_t y) {
  Require(y != 0, "it divides by zero");
  return y == -1 ? 0 - uint64_t(x) : x / y;
}

int64_t Rest(int64_t x, int64_t y) { return uint64_t(x) - uint64_t(Quotient(x, y)) * y; }

template <typename T>
bool IsOnWrongSide(T rest, T divisor) {
  return rest != 0 && (rest < 0) != (divisor < 0);
}

template <typename T>
T FloorRest(T rest, T divisor) {
  return IsOnWrongSide(rest, divisor) ? rest + divisor : rest;
}

int64_t Power(uint64_t base, int64_t exponent) {
  Require(exponent >= 0, "an integer cannot have the negative power ", exponent);
  uint64_t power = 1;
  for (; exponent; exponent >>= 1, base *= base) power *= exponent & 1 ? base : 1;
  return power;
}

// By Halley's method, from an estimate that holds in the tails too.
double InverseErf(double y) {
  const double size = std::abs(y);
  if (!(size < 1)) return size == 1 ? y * INFINITY : NAN;
  double x = std::sqrt(-std::log1p(-size * size)) * 0.9;
  for (int i = 0; i < 8; ++i) {
    const double error = size < 0.5 ? std::erf(x) - size : (1 - size) - std::erfc(x);
    x -= error / (M_2_SQRTPI * std::exp(-x * x) + x * error);
  }
  return std::copysign(x, y);
}

double BesselI0(double x) {
  double sum = 1, term = 1;
  for (int k = 1; term > sum * 1e-17; ++k) sum += term *= x * x / (4.0 * k * k);
  return sum;
}

// Times e^-|x|. Where I0 itself would overflow, the first terms of its expansion are exact.
double ScaledBesselI0(double x) {
  const double size = std::abs(x), u = 1 / (8 * size);
  if (size < 700) return BesselI0(x) * std::exp(-size);
  return (1 + u * (1 + u * (4.5 + u * (37.5 + u * 459.375)))) / std::sqrt(2 * M_PI * size);
}

// std::lgamma writes to a global.
double LogGamma(double x) {
  int sign;
  return lgamma_r(x, &sign);
}

// The regularized incomplete gamma function, or 1 less that. A series gives the lower one for small
// x, and a continued fraction the upper one for large x. Both take about sqrt(a) terms.
double IncompleteGamma(double a, double x, bool is_upper) {
  constexpr int kMostTerms = 100'000;
  if (x == 0 && !is_upper) return 0;
  if (!(a > 0 && x >= 0)) return NAN;
  if (x == INFINITY) return !is_upper;
  const double factor = std::exp(a * std::log(x) - x - LogGamma(a));
  if (x < a + 1) {
    double sum = 1 / a, term = sum;
    for (int n = 1; term > sum * 1e-17; ++n) sum += term *= n < kMostTerms ? x / (a + n) : NAN;
    return is_upper ? 1 - sum * factor : sum * factor;
  }
  // Lentz's method, which keeps the ratios of successive numerators and denominators.
  double b = x + 1 - a, above = INFINITY, below = 1 / b, fraction = below, change = 0;
  for (int n = 1; std::abs(change - 1) > 1e-15; ++n) {
    const double numerator = n < kMostTerms ? n * (a - n) : NAN;
    b += 2, above = b + numerator / above, below = 1 / (b + numerator * below);
    fraction *= change = above * below;
  }
  return is_upper ? fraction * factor : 1 - fraction * factor;
}

constexpr double kSeluScale = 1.0507009873554805, kSeluSlope = 1.7580993408473768;

}  // namespace

const std::vector<ElementwiseFunction>& ElementwiseFunctions() {
  static const std::vector<ElementwiseFunction> functions = {
      {"Abs", 1, FLOATS(std::abs(x)), DOUBLES(std::abs(x)), INTEGERS(x < 0 ? 0 - uint64_t(x) : x)},
      {"Acos", 1, SLOW_REALS(std::acos(x))},
      {"Acosh", 1, SLOW_REALS(std::acosh(x))},
      {"Asin", 1, SLOW_REALS(std::asin(x))},
      {"Asinh", 1, SLOW_REALS(std::asinh(x))},
      {"Atan", 1, SLOW_REALS(std::atan(x))},
      {"Atanh", 1, SLOW_REALS(std::atanh(x))},
      {"BesselI0", 1, SLOW_REALS(BesselI0(x))},
      {"BesselI0e", 1, SLOW_REALS(ScaledBesselI0(x))},
      {"Ceil", 1, REALS(std::ceil(x))},
      {"Cos", 1, REALS(std::cos(x))},
      {"Cosh", 1, SLOW_REALS(std::cosh(x))},
      {"Elu", 1, FLOATS(x < 0 ? NegativeExpm1(x) : x), DOUBLES(x < 0 ? std::expm1(x) : x)},
      {"Erf", 1, SLOW_REALS(std::erf(x))},
      {"Erfc", 1, SLOW_REALS(std::erfc(x))},
      {"Erfinv", 1, SLOW_REALS(InverseErf(x))},
      {"Exp", 1, FLOATS(Exp(x)), DOUBLES(std::exp(x))},
      {"Expm1", 1, SLOW_REALS(std::expm1(x))},
      {"Floor", 1, REALS(std::floor(x))},
      {"Invert", 1, ONLY_INTEGERS(~x)},
      {"IsFinite", 1, SLOW_REALS(std::isfinite(x)), true},
      {"IsInf", 1, SLOW_REALS(std::abs(x) == INFINITY), true},
      {"IsNan", 1, SLOW_REALS(x != x), true},
      {"Lgamma", 1, SLOW_REALS(LogGamma(x))},
      {"Log", 1, FLOATS(Log(x)), DOUBLES(std::log(x))},
      {"Log1p", 1, SLOW_REALS(std::log1p(x))},
      {"LogicalNot", 1, LOGICAL(!x)},
      {"Neg", 1, WRAPPING(-x)},
      {"Reciprocal", 1, REALS(1 / x)},
      {"Relu", 1, nullptr, DOUBLES(x < 0 ? 0 : x), INTEGERS(x < 0 ? 0 : x)},
      {"Relu6", 1, nullptr, DOUBLES(std::clamp(x, 0., 6.)), INTEGERS(std::clamp<int64_t>(x, 0, 6))},
      {"Rint", 1, REALS(std::rint(x))},
      {"Round", 1, FLOATS(std::rint(x)), DOUBLES(std::rint(x)), INTEGERS(x)},
      {"Rsqrt", 1, REALS(1 / std::sqrt(x))},
      {"Selu", 1, FLOATS(x < 0 ? float{kSeluSlope} * NegativeExpm1(x) : float{kSeluScale} * x),
       DOUBLES(x < 0 ? kSeluSlope * std::expm1(x) : kSeluScale * x)},
      {"Sigmoid", 1, SLOW_REALS(1 / (1 + std::exp(-x)))},
      {"Sign", 1,
       NUMBERS(x > 0   ? 1
               : x < 0 ? -1
                       : x)},
      {"Sin", 1, REALS(std::sin(x))},
      {"Sinh", 1, SLOW_REALS(std::sinh(x))},
      {"Softplus", 1, FLOATS((x > 0 ? x : 0) + SmallLog1p(Exp(-std::abs(x)))),
       DOUBLES((x > 0 ? x : 0) + std::log1p(std::exp(-std::abs(x))))},
      {"Softsign", 1, REALS(x / (std::abs(x) + 1))},
      {"Sqrt", 1, REALS(std::sqrt(x))},
      {"Square", 1, WRAPPING(x * x)},
      {"Tan", 1, SLOW_REALS(std::tan(x))},
      {"Tanh", 1, SLOW_REALS(std::tanh(x))},

      {"AddV2", 2, WRAPPING(x + y)},
      {"Atan2", 2, SLOW_REALS(std::atan2(x, y))},
      {"BitwiseAnd", 2, ONLY_INTEGERS(x & y)},
      {"BitwiseOr", 2, ONLY_INTEGERS(x | y)},
      {"BitwiseXor", 2, ONLY_INTEGERS(x ^ y)},
      {"DivNoNan", 2, REALS(y == 0 ? 0 : x / y)},
      {"Equal", 2, NUMBERS(x == y), true},
      {"FloorDiv", 2, FLOATS(std::floor(x / y)), DOUBLES(std::floor(x / y)),
       INTEGERS(Quotient(x, y) - IsOnWrongSide(Rest(x, y), y))},
      {"FloorMod", 2, nullptr, DOUBLES(FloorRest(std::fmod(x, y), y)),
       INTEGERS(FloorRest(Rest(x, y), y))},
      {"Greater", 2, NUMBERS(x > y), true},
      {"GreaterEqual", 2, NUMBERS(x >= y), true},
      {"Igamma", 2, SLOW_REALS(IncompleteGamma(x, y, false))},
      {"Igammac", 2, SLOW_REALS(IncompleteGamma(x, y, true))},
      {"LeftShift", 2, ONLY_INTEGERS(uint64_t(x) << (y & 63))},
      {"Less", 2, NUMBERS(x < y), true},
      {"LessEqual", 2, NUMBERS(x <= y), true},
      {"LogicalAnd", 2, LOGICAL((x != 0) & (y != 0))},
      {"LogicalOr", 2, LOGICAL((x | y) != 0)},
      {"Maximum", 2, NUMBERS(x > y || x != x ? x : y)},
      {"Minimum", 2, NUMBERS(x < y || x != x ? x : y)},
      {"Mul", 2, WRAPPING(x * y)},
      {"MulNoNan", 2, SLOW_REALS(y == 0 ? 0 : x * y)},
      {"NextAfter", 2, REALS(std::nextafter(x, y))},
      {"NotEqual", 2, NUMBERS(x != y), true},
      {"Pow", 2, FLOATS(std::pow(x, y)), DOUBLES(std::pow(x, y)), INTEGERS(Power(x, y))},
      {"RealDiv", 2, nullptr, DOUBLES(x / y), INTEGERS(Quotient(x, y))},
      {"RightShift", 2, ONLY_INTEGERS(x >> (y & 63))},
      {"SquaredDifference", 2, WRAPPING((x - y) * (x - y))},
      {"Sub", 2, WRAPPING(x - y)},
      {"TruncateDiv", 2, FLOATS(std::trunc(x / y)), DOUBLES(std::trunc(x / y)),
       INTEGERS(Quotient(x, y))},
      {"TruncateMod", 2, nullptr, DOUBLES(std::fmod(x, y)), INTEGERS(Rest(x, y))},
      {"Xdivy", 2, SLOW_REALS(x == 0 ? 0 : x / y)},
      {"Xlog1py", 2, SLOW_REALS(x == 0 ? 0 : x * std::log1p(y))},
      {"Xlogy", 2, SLOW_REALS(x == 0 ? 0 : x * std::log(y))},
  };
  return functions;
}

}  // namespace graphpress

// What the kernels of float graphs share: their multiply-add and their epilogue.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_EPILOGUE_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_EPILOGUE_H_

#ifdef __ARM_NEON
#include <arm_neon.h>
#endif

#include "tools/kernels/simd/curves.h"

namespace graphpress {
namespace {

template <typename T>
GRAPHPRESS_INLINE T LoadFloats(const float* from) {
  T values;
  memcpy(&values, from, sizeof values);
  return values;
}

// a * b + c in the CPU's fastest way, so that the last bit differs among CPUs.
template <typename Wide>
GRAPHPRESS_INLINE Wide MultiplyAdd(Wide a, Wide b, Wide c) {
#if defined(__FMA__)
  return Fused(a, b, c);
#elif defined(__aarch64__)
  return vfmaq_f32(c, a, b);
#elif defined(__ARM_NEON)
  asm("vmla.f32 %q0, %q1, %q2" : "+w"(c) : "w"(a), "w"(b));  // Compilers would split it.
  return c;
#else
  return a * b + c;
#endif
}

// Applies a FloatEpilogue to one vector of channels, of any number of pixels.
template <typename Wide, bool kRoundsTwice>
class FloatEpilogueWriter {
 public:
  static constexpr int kLanes = sizeof(Wide) / sizeof(float);

  GRAPHPRESS_INLINE FloatEpilogueWriter(const FloatEpilogue& epilogue, int channel, int channels)
      : multipliers_(LoadFloats<Wide>(epilogue.multipliers + channel)),
        offsets_(LoadFloats<Wide>(epilogue.offsets + channel)),
        low_(Filled<Wide>(epilogue.low)),
        high_(Filled<Wide>(epilogue.high)),
        residual_(epilogue.residual ? epilogue.residual + channel : nullptr),
        output_(epilogue.output + channel),
        count_(channels - channel) {}

  // Writes next() to each of `pixels` places that are `stride` apart, from `index` on.
  template <typename Next>
  GRAPHPRESS_INLINE void WriteEach(ptrdiff_t index, ptrdiff_t stride, int pixels, Next next) const {
    if (count_ >= kLanes && !residual_) {
      for (float* to = output_ + index; pixels > 0; --pixels, to += stride) {
        const Wide values = Clamped(Scaled(next()));
        memcpy(to, &values, sizeof values);
      }
      return;
    }
    for (; pixels > 0; --pixels, index += stride) {
      Wide values = Scaled(next());
      if (residual_) values += LoadFloats<Wide>(residual_ + index);
      values = Clamped(values);
      if (count_ >= kLanes) {
        memcpy(output_ + index, &values, sizeof values);
      } else {
        const Wide copy = values;
        CopyUpTo<sizeof copy>(output_ + index, &copy, count_ * sizeof(float));
      }
    }
  }

 private:
  GRAPHPRESS_INLINE Wide Scaled(Wide sums) const {
    return kRoundsTwice ? sums * multipliers_ + offsets_
                        : MultiplyAdd(sums, multipliers_, offsets_);
  }

  // NaN stays NaN.
  GRAPHPRESS_INLINE Wide Clamped(Wide values) const {
#ifdef __ARM_NEON
    return vmaxq_f32(vminq_f32(values, high_), low_);
#else
    values = high_ < values ? high_ : values;
    return low_ > values ? low_ : values;
#endif
  }

  Wide multipliers_, offsets_, low_, high_;
  const float* residual_;
  float* output_;
  int count_;
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_EPILOGUE_H_

// Turns sums into results, and writes them.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_EPILOGUE_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_EPILOGUE_H_

#include "tools/kernels/simd/common.h"

namespace graphpress {

// An Output, with its bounds in registers.
template <typename Isa>
struct Writer {
  using Int = typename Isa::Int;
  using Float = typename Isa::Float;
  static constexpr int kWidth = sizeof(Int), kLanes = kWidth / 4;

  explicit GRAPHPRESS_INLINE Writer(const Output& output)
      : data(output.data),
        is_float(output.is_float),
        low(Isa::Splat(output.low)),
        high(Isa::Splat(output.high)),
        low_code(Isa::SplatCode(output.is_float ? 0 : static_cast<uint8_t>(output.low))) {}

  // Rounding keeps order and `low` is whole, so the lower bound can wait for the packed codes.
  GRAPHPRESS_INLINE Int Codes(const Float* values) const {
    Int whole[4];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4; ++i) whole[i] = Isa::Round(Isa::Min(values[i], high));
    return Isa::MaxCodes(Isa::PackCodes(whole), low_code);
  }

  GRAPHPRESS_INLINE void WriteFloats(Float values, ptrdiff_t index, int count) const {
    const Float clamped = Isa::Max(Isa::Min(values, high), low);
    CopyUpTo<kWidth>(static_cast<float*>(data) + index, &clamped, count * sizeof(float));
  }

  // Writes the first `count` values of four vectors.
  GRAPHPRESS_INLINE void Write(const Float* values, ptrdiff_t index, int count) const {
    if (is_float) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int first = i * kLanes;
        if (first < count) WriteFloats(values[i], index + first, Least(count - first, kLanes));
      }
    } else {
      const Int codes = Codes(values);
      CopyUpTo<kWidth>(static_cast<uint8_t*>(data) + index, &codes, count);
    }
  }

  void* data;
  bool is_float;
  Float low, high;
  Int low_code;
};

// Every weighted layer leaves its int32 sums in memory as [rows][kVectors], for this to finish.
template <typename Isa, int kVectors>
class Finisher {
 public:
  using Int = typename Isa::Int;

  // Where a block of sums belongs.
  struct Place {
    int first_channel, channels;
    ptrdiff_t index, stride;
  };

  // The sums include the epilogue's initial ones.
  static GRAPHPRESS_INLINE void Run(const Int* sums, int rows, const Epilogue& epilogue,
                                    const Place& place) {
    if (epilogue.output.is_float || place.channels < kVectors * kLanes) {
      RunRows<Ending::kAny>(sums, rows, epilogue, place);
    } else if (epilogue.residual) {
      RunRows<Ending::kFullCodesWithResidual>(sums, rows, epilogue, place);
    } else {
      RunRows<Ending::kFullCodes>(sums, rows, epilogue, place);
    }
  }

 private:
  using Float = typename Isa::Float;
  static constexpr int kLanes = sizeof(Int) / 4;
  static constexpr int kRowsAtOnce = 4 / kVectors;  // Four vectors of sums make one of codes.

  // Each is compiled apart, since shallow layers spend much of their time here.
  enum class Ending { kFullCodes, kFullCodesWithResidual, kAny };

  template <Ending kEnding>
  static GRAPHPRESS_NOINLINE void RunRows(const Int* sums, int rows, const Epilogue& epilogue,
                                          const Place& place) {
    constexpr bool kAny = kEnding == Ending::kAny;
    const Writer<Isa> writer(epilogue.output);
    const uint8_t* residual = epilogue.residual;
    const bool has_residual = kAny ? residual != nullptr : kEnding != Ending::kFullCodes;
    const Float residual_multiplier = Isa::Splat(epilogue.residual_multiplier);
    const int channels = kAny ? place.channels : kVectors * kLanes;
    const ptrdiff_t stride = place.stride;
    Float multipliers[kVectors], offsets[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      multipliers[i] = Isa::LoadFloats(epilogue.multipliers + place.first_channel + i * kLanes);
      offsets[i] = Isa::LoadFloats(epilogue.offsets + place.first_channel + i * kLanes);
    }
    ptrdiff_t index = place.index;
    const auto finish = [&](const int count) __attribute__((always_inline)) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int sum = Least(i, count * kVectors - 1), vector = sum % kVectors;
        const ptrdiff_t at = index + sum / kVectors * stride + vector * kLanes;
        values[i] = Isa::ToFloat(sums[sum]) * multipliers[vector] + offsets[vector];
        if (has_residual) {
          values[i] += Isa::ToFloat(Isa::LoadWidened(residual + at)) * residual_multiplier;
        }
        if (kAny && writer.is_float && sum == i && vector * kLanes < channels) {
          writer.WriteFloats(values[i], at, Least(channels - vector * kLanes, kLanes));
        }
      }
      if (!kAny || !writer.is_float) {
        const Int codes = writer.Codes(values);
        GRAPHPRESS_UNROLL
        for (int row = 0; row < count; ++row) {
          CopyUpTo<sizeof(Int) / kRowsAtOnce>(
              static_cast<uint8_t*>(writer.data) + index + row * stride,
              reinterpret_cast<const uint8_t*>(&codes) + row * kVectors * kLanes, channels);
        }
      }
      sums += count * kVectors, index += count * stride, rows -= count;
    };
    while (rows >= kRowsAtOnce) finish(kRowsAtOnce);
    while (kRowsAtOnce > 1 && rows > 0) finish(1);
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_EPILOGUE_H_

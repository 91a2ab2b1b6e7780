// Turns sums into results, and writes them.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_EPILOGUE_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_EPILOGUE_H_

#include "tools/kernels/simd/curves.h"

namespace graphpress {

// A whole vector takes one store. GCC would otherwise copy it through the stack in halves.
template <typename Isa>
GRAPHPRESS_INLINE void WriteBytes(void* to, typename Isa::Int vector, int count) {
  if (count == sizeof vector) return Isa::StoreUnaligned(to, vector);
  const auto copy = vector;
  CopyUpTo<sizeof vector>(to, &copy, count);
}

template <typename Isa>
GRAPHPRESS_INLINE typename Isa::Int RoundAndPack(const typename Isa::Float* values) {
  typename Isa::Int whole[4];
  GRAPHPRESS_UNROLL
  for (int i = 0; i < 4; ++i) whole[i] = Isa::Round(values[i]);
  return Isa::PackCodes(whole);
}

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

  // Rounding is monotonic and `low` is whole, so the lower bound can be applied after packing.
  GRAPHPRESS_INLINE Int Codes(const Float* values) const {
    Float capped[4];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4; ++i) capped[i] = Isa::Min(values[i], high);
    return Isa::MaxCodes(RoundAndPack<Isa>(capped), low_code);
  }

  GRAPHPRESS_INLINE void WriteFloats(Float values, ptrdiff_t index, int count) const {
    const Float clamped = Isa::Max(Isa::Min(values, high), low);
    const Int or_nan = Int(clamped) | Int(values != values);
    WriteBytes<Isa>(static_cast<float*>(data) + index, or_nan, count * sizeof(float));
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
      WriteBytes<Isa>(static_cast<uint8_t*>(data) + index, Codes(values), count);
    }
  }

  void* data;
  bool is_float;
  Float low, high;
  Int low_code;
};

// Every weighted layer leaves its int32 sums in memory as [rows][kVectors], for this to turn into
// results.
template <typename Isa, int kVectors>
class EpilogueWriter {
 public:
  using Int = typename Isa::Int;

  // Where a block of sums belongs.
  struct Place {
    int first_channel, channels;
    ptrdiff_t index, stride;
    const float* row_scales = nullptr;
  };

  // The sums include the epilogue's initial ones.
  static GRAPHPRESS_INLINE void Run(Int* sums, int rows, const Epilogue& epilogue,
                                    const Place& place) {
    if (epilogue.nonlinearity.gains) return RunNonlinear(sums, rows, epilogue, place);
    if constexpr (Isa::kPacksSmallCodes) {
      if (epilogue.fits_int16 && !epilogue.output.is_float && !epilogue.residual &&
          place.channels == kVectors * kLanes) {
        const bool clamps = epilogue.low_code > 0 || epilogue.high_code < 255;
        return (clamps ? RunSmall<true> : RunSmall<false>)(sums, rows, epilogue, place);
      }
    }
    // Each case gets its own loop, since layers with few inputs spend much of their time here.
    static constexpr decltype(&RunRows<0, 0, 0>) kCases[2][2][2] = {
        {{RunRows<0, 0, 0>, RunRows<0, 0, 1>}, {RunRows<0, 1, 0>, RunRows<0, 1, 1>}},
        {{RunRows<1, 0, 0>, RunRows<1, 0, 1>}, {RunRows<1, 1, 0>, RunRows<1, 1, 1>}}};
    const bool is_float = epilogue.output.is_float;
    const bool is_plain = place.channels == kVectors * kLanes && (is_float || epilogue.fits_int32);
    kCases[is_float][is_plain][epilogue.residual != nullptr](sums, rows, epilogue, place);
  }

 private:
  using Float = typename Isa::Float;
  static constexpr int kLanes = sizeof(Int) / 4;

  // Overwrites the sums with real values, applies the nonlinearity in place, and writes the
  // results.
  static GRAPHPRESS_NOINLINE void RunNonlinear(Int* sums, int rows, const Epilogue& epilogue,
                                               const Place& place) {
    Float multipliers[kVectors], offsets[kVectors], slopes[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      multipliers[i] = Isa::LoadFloats(epilogue.multipliers + place.first_channel + i * kLanes);
      offsets[i] = Isa::LoadFloats(epilogue.offsets + place.first_channel + i * kLanes);
      slopes[i] = Isa::LoadFloats(epilogue.nonlinearity.slopes + place.first_channel + i * kLanes);
    }
    const uint8_t* residual = epilogue.residual;
    const float* row_scales = place.row_scales;
    for (int row = 0; row < rows; ++row) {
      const Float row_scale = Isa::Splat(row_scales ? row_scales[row] : 1);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        Int& sum = sums[row * kVectors + i];
        Float value = Isa::ToFloat(sum) * row_scale * multipliers[i] + offsets[i];
        if (residual) {
          const uint8_t* codes = residual + place.index + row * place.stride + i * kLanes;
          value += Isa::ToFloat(Isa::LoadWidened(codes)) * epilogue.residual_multiplier;
        }
        sum = Int(value);
      }
    }
    WithCurve(epilogue.nonlinearity.curve, [&](auto curve) {
      for (Int *row = sums, *end = sums + rows * kVectors; row != end; row += kVectors) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          row[i] = Int(CurveAt<decltype(curve)::kValue>(Float(row[i]), slopes[i]));
        }
      }
    });
    static constexpr decltype(&RunRows<0, 0, 0>) kCases[2][2] = {
        {RunRows<0, 0, 0, 1>, RunRows<0, 1, 0, 1>}, {RunRows<1, 0, 0, 1>, RunRows<1, 1, 0, 1>}};
    kCases[epilogue.output.is_float][place.channels == kVectors * kLanes](sums, rows, epilogue,
                                                                          place);
  }

  // The commonest case, for sets on which saturating costs as much as a multiply.
  template <bool kClamps>
  static void RunSmall(const Int* sums, int rows, const Epilogue& epilogue, const Place& place) {
    constexpr int kRowsAtOnce = 4 / kVectors, kRowBytes = kVectors * kLanes;
    const Int low = Isa::SplatCode(epilogue.low_code), high = Isa::SplatCode(epilogue.high_code);
    Float multipliers[kVectors], offsets[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      multipliers[i] = Isa::LoadFloats(epilogue.multipliers + place.first_channel + i * kLanes);
      offsets[i] = Isa::LoadFloats(epilogue.offsets + place.first_channel + i * kLanes);
    }
    uint8_t* to = static_cast<uint8_t*>(epilogue.output.data) + place.index;
    const ptrdiff_t stride = place.stride;
    const auto write_rows = [&](const int count) GRAPHPRESS_INLINE_LAMBDA {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        values[i] = Isa::ToFloat(sums[i % (count * kVectors)]) * multipliers[i % kVectors] +
                    offsets[i % kVectors];
      }
      Int codes = Isa::PackSmallCodes(values);
      if (kClamps) codes = Isa::MinCodes(Isa::MaxCodes(codes, low), high);
      GRAPHPRESS_UNROLL
      for (int row = 0; row < count; ++row, to += stride) {
        memcpy(to, reinterpret_cast<const uint8_t*>(&codes) + row * kRowBytes, kRowBytes);
      }
      sums += count * kVectors;
    };
    for (unsigned twice = unsigned(rows) / (2 * kRowsAtOnce); twice; --twice) {
      write_rows(kRowsAtOnce), write_rows(kRowsAtOnce);
    }
    if (rows & kRowsAtOnce) write_rows(kRowsAtOnce);
    if (rows & (kRowsAtOnce - 1)) write_rows(1);
  }

  template <bool kIsFloat, bool kIsPlain, bool kHasResidual, bool kIsNonlinear = false>
  static void RunRows(const Int* sums, int rows, const Epilogue& epilogue, const Place& place) {
    constexpr int kRowsAtOnce = kIsFloat ? 1 : 4 / kVectors;  // Four vectors make one of codes.
    const Writer<Isa> writer(epilogue.output);
    const uint8_t* residual = epilogue.residual;
    const Float residual_multiplier = Isa::Splat(epilogue.residual_multiplier);
    const Int low = Isa::SplatCode(epilogue.low_code), high = Isa::SplatCode(epilogue.high_code);
    const int channels = kIsPlain ? kVectors * kLanes : place.channels;
    const ptrdiff_t stride = place.stride;
    Float multipliers[kVectors], offsets[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int channel = place.first_channel + i * kLanes;
      multipliers[i] = Isa::LoadFloats(
          (kIsNonlinear ? epilogue.nonlinearity.gains : epilogue.multipliers) + channel);
      offsets[i] = kIsNonlinear ? Isa::Splat(epilogue.nonlinearity.zero_point)
                                : Isa::LoadFloats(epilogue.offsets + channel);
    }
    ptrdiff_t index = place.index;
    const auto write_rows = [&](const int count) __attribute__((always_inline)) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < (kIsFloat ? kVectors : 4); ++i) {
        const int sum = Least(i, count * kVectors - 1), vector = sum % kVectors;
        const ptrdiff_t at = index + sum / kVectors * stride + vector * kLanes;
        const Float value = kIsNonlinear ? Float(sums[sum]) : Isa::ToFloat(sums[sum]);
        values[i] = value * multipliers[vector] + offsets[vector];
        if (kHasResidual) {
          values[i] += Isa::ToFloat(Isa::LoadWidened(residual + at)) * residual_multiplier;
        }
        if (kIsFloat && vector * kLanes < channels) {
          writer.WriteFloats(values[i], at, Least(channels - vector * kLanes, kLanes));
        }
      }
      if constexpr (!kIsFloat) {
        const Int codes = kIsPlain && !kIsNonlinear
                              ? Isa::MinCodes(Isa::MaxCodes(RoundAndPack<Isa>(values), low), high)
                              : writer.Codes(values);
        uint8_t* to = static_cast<uint8_t*>(writer.data) + index;
        GRAPHPRESS_UNROLL
        for (int row = 0; row < count; ++row) {
          CopyUpTo<sizeof(Int) / kRowsAtOnce>(
              to + row * stride, reinterpret_cast<const uint8_t*>(&codes) + row * kVectors * kLanes,
              channels);
        }
      }
      sums += count * kVectors, index += count * stride, rows -= count;
    };
    while (rows >= kRowsAtOnce) write_rows(kRowsAtOnce);
    while (kRowsAtOnce > 1 && rows > 0) write_rows(1);
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_EPILOGUE_H_

// Turns sums into results, and writes them.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_EPILOGUE_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_EPILOGUE_H_

#include "tools/kernels/simd/curves.h"

namespace graphpress {

// A whole vector takes one store. GCC would otherwise copy it through the stack in halves.
template <typename Isa>
GRAPHPRESS_INLINE void WriteBytes(void* to, typename Isa::Int vector, int count) {
  if (count == sizeof vector) return Isa::StoreUnaligned(to, vector);
  if constexpr (sizeof vector == 64) {
    Isa::StoreFirstBytes(to, vector, count);
  } else {
    const auto copy = vector;
    CopyUpTo<sizeof vector>(to, &copy, count);
  }
}

template <typename Isa>
GRAPHPRESS_INLINE void StoreQuarters(uint8_t* to, ptrdiff_t stride, typename Isa::Int vector) {
  constexpr int kBytes = sizeof vector / 4;
  GRAPHPRESS_UNROLL
  for (int i = 0; i < 4; ++i) {
    memcpy(to + i * stride, reinterpret_cast<const uint8_t*>(&vector) + i * kBytes, kBytes);
  }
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
        is_float(output.format == ActivationFormat::kFloats),
        low(Isa::Splat(output.low)),
        high(Isa::Splat(output.high)),
        low_code(Isa::SplatCode(
            output.format == ActivationFormat::kFloats ? 0 : static_cast<uint8_t>(output.low))) {}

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

// Where a block of sums belongs.
struct Place {
  int first_channel, channels;
  ptrdiff_t index, stride;
  const float* row_scales = nullptr;
};

static GRAPHPRESS_INLINE bool IsUnbounded(const Output& output) {
  return output.low < -__FLT_MAX__ && output.high > __FLT_MAX__;
}

// Whether the sums can be rounded to codes in registers. Otherwise the shared epilogue reads them
// from memory.
static GRAPHPRESS_INLINE bool RoundsPlainly(const Epilogue& epilogue) {
  return epilogue.output.format == ActivationFormat::kCodes && !epilogue.nonlinearity.gains &&
         epilogue.fits_int32;
}

static GRAPHPRESS_INLINE bool ClampsCodes(const Epilogue& epilogue) {
  return epilogue.low_code > 0 || epilogue.high_code < 255;
}

// Whether packing the codes clamps them as they should be, if there are no row scales.
static GRAPHPRESS_INLINE bool SaturatesPlainly(const Epilogue& epilogue) {
  return epilogue.fits_int32 && !ClampsCodes(epilogue);
}

// The curve through which the sums can go to codes in registers, if there are no row scales.
// Otherwise kNone.
static GRAPHPRESS_INLINE Curve CurveToCodes(const Epilogue& epilogue) {
  const bool suits = epilogue.output.format == ActivationFormat::kCodes &&
                     SaturatesPlainly(epilogue) && epilogue.nonlinearity.gains &&
                     !epilogue.residual;
  return suits ? epilogue.nonlinearity.curve : Curve::kNone;
}

// The epilogue's constants, from one channel on.
template <typename Isa>
struct CurveChannels {
  using Float = typename Isa::Float;

  GRAPHPRESS_INLINE CurveChannels(const Epilogue& epilogue, int first)
      : multipliers(epilogue.multipliers + first),
        offsets(epilogue.offsets + first),
        slopes(epilogue.nonlinearity.slopes + first),
        gains(epilogue.nonlinearity.gains + first),
        zero_point(Isa::Splat(epilogue.nonlinearity.zero_point)) {}

  template <Curve kCurve>
  GRAPHPRESS_INLINE Float Real(Float sums, ptrdiff_t at) const {
    return ScaledAndShifted<IsFast(kCurve)>(sums, Isa::LoadFloats(multipliers + at),
                                            Isa::LoadFloats(offsets + at));
  }
  template <Curve kCurve>
  GRAPHPRESS_INLINE Float Curved(Float real, ptrdiff_t at) const {
    return CurveAt<kCurve>(real, Isa::LoadFloats(slopes + at));
  }
  template <Curve kCurve>
  GRAPHPRESS_INLINE Float Scaled(Float curved, ptrdiff_t at) const {
    return ScaledAndShifted<IsFast(kCurve)>(curved, Isa::LoadFloats(gains + at), zero_point);
  }
  template <Curve kCurve>
  GRAPHPRESS_INLINE Float Result(Float real, ptrdiff_t at) const {
    return Scaled<kCurve>(Curved<kCurve>(real, at), at);
  }

  const float *multipliers, *offsets, *slopes, *gains;
  Float zero_point;
};

// The epilogue with a nonlinearity or row scales, in one pass over [rows][vectors] sums. It takes
// four rows at a time, which hides a curve's latency and fills a vector of codes.
template <typename Isa>
class CurveWriter {
 public:
  using Int = typename Isa::Int;
  using Float = typename Isa::Float;

  static GRAPHPRESS_NOINLINE void Run(const void* sums, int vectors, int rows,
                                      const Epilogue& epilogue, const Place& place) {
    WithCurve(epilogue.nonlinearity.curve, [&](auto curve) {
      RunRows<decltype(curve)::kValue>(static_cast<const Int*>(sums), vectors, rows, epilogue,
                                       place);
    });
  }

  static GRAPHPRESS_INLINE bool OnlyScales(const Epilogue& epilogue) {
    return epilogue.nonlinearity.gains && epilogue.nonlinearity.curve == Curve::kNone &&
           epilogue.output.format == ActivationFormat::kFloats && IsUnbounded(epilogue.output) &&
           !epilogue.residual;
  }

  // For whole vectors, and an epilogue that only scales.
  static GRAPHPRESS_INLINE void RunRow(const Int* sums, int row, const Epilogue& epilogue,
                                       const Place& place) {
    const float scale = place.row_scales ? place.row_scales[row] : 1;
    const CurveChannels<Isa> channels(epilogue, place.first_channel);
    float* to = static_cast<float*>(epilogue.output.data) + place.index + row * place.stride;
    for (int at = 0; at < place.channels; at += kLanes) {
      Float value = channels.template Real<Curve::kNone>(Isa::ToFloat(*sums++) * scale, at);
      value = channels.template Result<Curve::kNone>(value, at);
      Isa::StoreUnaligned(to + at, Int(value));
    }
  }

 private:
  static constexpr int kLanes = sizeof(Int) / 4, kRows = 4;
  static constexpr bool kHasMasks = sizeof(Int) == 64;

  // What is rare is left to calls, since scalar instructions would bound the loop.
  template <Curve kCurve>
  static GRAPHPRESS_NOINLINE void RunRows(const Int* sums, ptrdiff_t vectors, int rows,
                                          const Epilogue& epilogue, const Place& place) {
    const Output& output = epilogue.output;
    // With masks, the last vector of floats need not be whole.
    const int spare = kHasMasks && output.format == ActivationFormat::kFloats ? kLanes - 1 : 0;
    const int whole = epilogue.residual ? 0 : (place.channels + spare) / kLanes;
    if (whole == 4 && SaturatesPlainly(epilogue) && !place.row_scales) {
      return RunByRows<kCurve>(sums, vectors, rows, epilogue, place);
    }
    if (whole && rows >= kRows) {
      output.format == ActivationFormat::kFloats
          ? RunWhole<kCurve, float>(sums, vectors, whole, rows, epilogue, place)
          : RunWhole<kCurve, uint8_t>(sums, vectors, whole, rows, epilogue, place);
      if (whole * kLanes >= place.channels) return;
    }
    if (kCurve == Curve::kNone && OnlyScales(epilogue) && whole * kLanes == place.channels) {
      for (int row = 0; row < rows; ++row) RunRow(sums + row * vectors, row, epilogue, place);
      return;
    }
    for (int row = 0; row < rows; row += kRows) {
      const int count = Least(rows - row, kRows);
      for (int done = rows < kRows ? 0 : whole * kLanes; done < place.channels; done += kLanes) {
        const int channel = place.first_channel + done;
        const ptrdiff_t index = place.index + row * place.stride + done;
        Float values[kRows];
        ReadAny<IsFast(kCurve)>(sums + done / kLanes, vectors, row, count, epilogue, place, done,
                                values);
        GRAPHPRESS_UNROLL
        for (Float& value : values) {
          value = CurveAt<kCurve>(value, Isa::LoadFloats(epilogue.nonlinearity.slopes + channel));
        }
        WriteAny<IsFast(kCurve)>(epilogue, channel, values, count,
                                 Least(place.channels - done, kLanes), index, place.stride);
      }
    }
  }

  // Each row's four vectors make one of codes.
  template <Curve kCurve>
  static GRAPHPRESS_INLINE void RunByRows(const Int* sums, ptrdiff_t vectors, int rows,
                                          const Epilogue& epilogue, const Place& place) {
    const CurveChannels<Isa> channels(epilogue, place.first_channel);
    uint8_t* to = static_cast<uint8_t*>(epilogue.output.data) + place.index;
    for (const ptrdiff_t stride = place.stride; rows > 0; --rows, sums += vectors, to += stride) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i)
        values[i] = channels.template Real<kCurve>(Isa::ToFloat(sums[i]), i * kLanes);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i)
        values[i] = channels.template Result<kCurve>(values[i], i * kLanes);
      Isa::StoreUnaligned(to, RoundAndPack<Isa>(values));
    }
  }

  // The last four rows may overlap those before them, whose results they write again.
  template <Curve kCurve, typename Result>
  static GRAPHPRESS_INLINE void RunWhole(const Int* sums, ptrdiff_t vectors, int whole, int rows,
                                         const Epilogue& epilogue, const Place& place) {
    const Writer<Isa> writer(epilogue.output);
    const CurveChannels<Isa> channels(epilogue, place.first_channel);
    const ptrdiff_t stride = place.stride;
    const bool is_plain = SaturatesPlainly(epilogue) && !place.row_scales;
    const bool clamps = !IsUnbounded(epilogue.output);  // No curve comes with a clamp.
    const float low = epilogue.output.low, high = epilogue.output.high;
    const int count = place.channels;
    // Scaling by 1 only turns -0 into 0, and these curves never give -0.
    const bool is_unscaled =
        epilogue.nonlinearity.is_unscaled &&
        (kCurve == Curve::kNone || kCurve == Curve::kHardSwish || IsFast(kCurve));
    for (int next = 0; next < rows; next += kRows) {
      const int row = Least(next, rows - kRows);
      const Int* from = sums + row * vectors;
      const float* scales = place.row_scales ? place.row_scales + row : nullptr;
      Result* to = static_cast<Result*>(writer.data) + place.index + row * stride;
      for (ptrdiff_t at = 0; at != whole * kLanes; at += kLanes, ++from) {
        Float values[kRows];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kRows; ++i) values[i] = Isa::ToFloat(from[i * vectors]);
        if (scales) {
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kRows; ++i) values[i] *= Isa::Splat(scales[i]);
        }
        GRAPHPRESS_UNROLL
        for (Float& value : values) value = channels.template Real<kCurve>(value, at);
        GRAPHPRESS_UNROLL
        for (Float& value : values) value = channels.template Curved<kCurve>(value, at);
        if (sizeof(Result) == 1 || !is_unscaled) {
          GRAPHPRESS_UNROLL
          for (Float& value : values) value = channels.template Scaled<kCurve>(value, at);
        }
        if constexpr (sizeof(Result) == 1) {
          const Int codes = is_plain ? RoundAndPack<Isa>(values) : writer.Codes(values);
          StoreQuarters<Isa>(Reread(to + at), stride, codes);
        } else {
          if (kCurve == Curve::kNone && clamps) {
            GRAPHPRESS_UNROLL
            for (Float& value : values) value = AtLeast(AtMost(value, high), low);
          }
          Result* column = Reread(to + at);
          const int bytes = (kHasMasks ? Least(count - at, kLanes) : kLanes) * sizeof(float);
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kRows; ++i)
            WriteBytes<Isa>(column + i * stride, Int(values[i]), bytes);
        }
      }
    }
  }

  template <bool kIsFast>
  static GRAPHPRESS_NOINLINE void ReadAny(const Int* sums, ptrdiff_t vectors, int first, int rows,
                                          const Epilogue& epilogue, const Place& place, int done,
                                          Float* values) {
    const int channel = place.first_channel + done;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      const int row = first + Least(i, rows - 1);
      values[i] = ScaledAndShifted<kIsFast>(
          Isa::ToFloat(sums[row * vectors]) * (place.row_scales ? place.row_scales[row] : 1),
          Isa::LoadFloats(epilogue.multipliers + channel),
          Isa::LoadFloats(epilogue.offsets + channel));
      if (!epilogue.residual) continue;
      const uint8_t* codes = epilogue.residual + place.index + row * place.stride + done;
      values[i] += Isa::ToFloat(Isa::LoadWidened(codes)) * epilogue.residual_multiplier;
    }
  }

  template <bool kIsFast>
  static GRAPHPRESS_NOINLINE void WriteAny(const Epilogue& epilogue, int channel, Float* values,
                                           int rows, int lanes, ptrdiff_t index, ptrdiff_t stride) {
    const Nonlinearity& nonlinearity = epilogue.nonlinearity;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows; ++i) {
      values[i] = ScaledAndShifted<kIsFast>(
          values[i], Isa::LoadFloats(nonlinearity.gains + channel), nonlinearity.zero_point);
    }
    const Writer<Isa> writer(epilogue.output);
    if (writer.is_float) {
      for (int i = 0; i < rows; ++i) writer.WriteFloats(values[i], index + i * stride, lanes);
      return;
    }
    const Int codes = writer.Codes(values);
    for (int i = 0; i < rows; ++i) {
      CopyUpTo<kLanes>(static_cast<uint8_t*>(writer.data) + index + i * stride,
                       reinterpret_cast<const uint8_t*>(&codes) + i * kLanes, lanes);
    }
  }
};

// An `Isa` with a kSharedWriteCurves uses that, and compiles no copy of its own.
template <typename Isa, typename = void>
constexpr auto kWriteCurves = CurveWriter<Isa>::Run;
template <typename Isa>
constexpr auto kWriteCurves<Isa, decltype(void(Isa::kSharedWriteCurves))> = Isa::kSharedWriteCurves;

// Every weighted layer leaves its int32 sums in memory as [rows][kVectors], for this to turn into
// results.
template <typename Isa, int kVectors>
class EpilogueWriter {
 public:
  using Int = typename Isa::Int;

  // The sums include the epilogue's initial ones.
  static GRAPHPRESS_INLINE void Run(Int* sums, int rows, const Epilogue& epilogue,
                                    const Place& place) {
    if (epilogue.nonlinearity.gains)
      return kWriteCurves<Isa>(sums, kVectors, rows, epilogue, place);
    if constexpr (Isa::kPacksSmallCodes) {
      if (epilogue.fits_int16 && epilogue.output.format == ActivationFormat::kCodes &&
          !epilogue.residual && place.channels == kVectors * kLanes) {
        const bool clamps = ClampsCodes(epilogue);
        return (clamps ? RunSmall<true> : RunSmall<false>)(sums, rows, epilogue, place);
      }
    }
    // Each case gets its own loop, since layers with few inputs spend much of their time here.
    static constexpr decltype(&RunRows<0, 0, 0>) kCases[2][2][2] = {
        {{RunRows<0, 0, 0>, RunRows<0, 0, 1>}, {RunRows<0, 1, 0>, RunRows<0, 1, 1>}},
        {{RunRows<1, 0, 0>, RunRows<1, 0, 1>}, {RunRows<1, 1, 0>, RunRows<1, 1, 1>}}};
    const bool is_float = epilogue.output.format == ActivationFormat::kFloats;
    const bool is_plain = place.channels == kVectors * kLanes && (is_float || epilogue.fits_int32);
    kCases[is_float][is_plain][epilogue.residual != nullptr](sums, rows, epilogue, place);
  }

 private:
  using Float = typename Isa::Float;
  static constexpr int kLanes = sizeof(Int) / 4;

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
    const auto codes_of = [&](const int count) GRAPHPRESS_INLINE_LAMBDA {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        values[i] = Isa::ToFloat(sums[i % (count * kVectors)]) * multipliers[i % kVectors] +
                    offsets[i % kVectors];
      }
      sums += count * kVectors;
      const Int codes = Isa::PackSmallCodes(values);
      return kClamps ? Isa::MinCodes(Isa::MaxCodes(codes, low), high) : codes;
    };
    const auto write = [&](Int codes, const int count) GRAPHPRESS_INLINE_LAMBDA {
      GRAPHPRESS_UNROLL
      for (int row = 0; row < count; ++row, to += stride) {
        memcpy(to, reinterpret_cast<const uint8_t*>(&codes) + row * kRowBytes, kRowBytes);
      }
    };
    // No store lies between the two, so the compiler may interleave them for an in-order core.
    for (unsigned twice = unsigned(rows) / (2 * kRowsAtOnce); twice; --twice) {
      const Int first = codes_of(kRowsAtOnce), second = codes_of(kRowsAtOnce);
      write(first, kRowsAtOnce), write(second, kRowsAtOnce);
    }
    if (rows & kRowsAtOnce) write(codes_of(kRowsAtOnce), kRowsAtOnce);
    if (rows & (kRowsAtOnce - 1)) write(codes_of(1), 1);
  }

  template <bool kIsFloat, bool kIsPlain, bool kHasResidual>
  static void RunRows(const Int* sums, int rows, const Epilogue& epilogue, const Place& place) {
    constexpr int kRowsAtOnce = kIsFloat ? 1 : 4 / kVectors;  // Four vectors make one of codes.
    const Writer<Isa> writer(epilogue.output);
    const uint8_t* residual = epilogue.residual;
    const Float residual_multiplier = Isa::Splat(epilogue.residual_multiplier);
    const Int low = Isa::SplatCode(epilogue.low_code), high = Isa::SplatCode(epilogue.high_code);
    const bool clamps = ClampsCodes(epilogue);
    const int channels = kIsPlain ? kVectors * kLanes : place.channels;
    const ptrdiff_t stride = place.stride;
    Float multipliers[kVectors], offsets[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const int channel = place.first_channel + i * kLanes;
      multipliers[i] = Isa::LoadFloats(epilogue.multipliers + channel);
      offsets[i] = Isa::LoadFloats(epilogue.offsets + channel);
    }
    ptrdiff_t index = place.index;
    const auto write_rows = [&](const int count) __attribute__((always_inline)) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < (kIsFloat ? kVectors : 4); ++i) {
        const int sum = Least(i, count * kVectors - 1), vector = sum % kVectors;
        const ptrdiff_t at = index + sum / kVectors * stride + vector * kLanes;
        values[i] = Isa::ToFloat(sums[sum]) * multipliers[vector] + offsets[vector];
        if (kHasResidual) {
          values[i] += Isa::ToFloat(Isa::LoadWidened(residual + at)) * residual_multiplier;
        }
        if (kIsFloat && vector * kLanes < channels) {
          writer.WriteFloats(values[i], at, Least(channels - vector * kLanes, kLanes));
        }
      }
      if constexpr (!kIsFloat) {
        Int codes = kIsPlain ? RoundAndPack<Isa>(values) : writer.Codes(values);
        if (kIsPlain && clamps) codes = Isa::MinCodes(Isa::MaxCodes(codes, low), high);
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

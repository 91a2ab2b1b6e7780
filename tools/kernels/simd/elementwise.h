// Pools, and the kernels that work value by value.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_ELEMENTWISE_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_ELEMENTWISE_H_

#include "tools/kernels/simd/epilogue.h"
#include "tools/kernels/simd/turning.h"

namespace graphpress {

template <typename Isa>
class SimdElementwise {
  using Int = typename Isa::Int;
  using Float = typename Isa::Float;
  using Words = typename Isa::Words;
  static constexpr int kWidth = sizeof(Int);  // Codes in one vector.
  static constexpr int kLanes = kWidth / 4;   // Floats in one vector.

 public:
  static void MaxPool(const PoolWindow& window, uint8_t* output) {
    if (window.count == 2 * 2) return MaxPoolOf<2 * 2>(window, output);
    window.count == 3 * 3 ? MaxPoolOf<3 * 3>(window, output) : MaxPoolOf<0>(window, output);
  }

  static void SumPool(const PoolWindow& window, int32_t initial_sum, float multiplier, float offset,
                      const Output& output) {
    constexpr int kPixelsPerWord = 65535 / 255;
    const Writer<Isa> writer(output);
    for (int channel = 0; channel < window.channels; channel += kWidth) {
      const Int initial = Isa::SplatInt(initial_sum);
      Int sums[4] = {initial, initial, initial, initial};
      for (int pixel = 0; pixel < window.count;) {
        Words halves[2] = {};
        for (const int end = Least(pixel + kPixelsPerWord, window.count); pixel < end; ++pixel) {
          const uint8_t* codes = window.input + window.offsets[pixel] + channel;
          halves[0] += Isa::LoadWords(codes);
          halves[1] += Isa::LoadWords(codes + kWidth / 2);
        }
        GRAPHPRESS_UNROLL
        for (int i = 0; i < 4; ++i) {
          sums[i] = Isa::AddInts(sums[i], Isa::WidenHalf(halves[i / 2], i % 2));
        }
      }
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) values[i] = Isa::ToFloat(sums[i]) * multiplier + offset;
      writer.Write(values, channel, Least(window.channels - channel, kWidth));
    }
  }

  static void Rescale(const Operand& a, float offset, int count, const Output& output) {
    Map(0, count, output, [=](int i) { return Values(a, i) + offset; });
  }

  static void Add(const Operand& a, const Operand& b, float offset, int count,
                  const Output& output) {
    Map(0, count, output, [=](int i) { return (Values(a, i) + Values(b, i)) + offset; });
  }

  static void Multiply(const Operand& a, const Operand& b, float offset, int count,
                       const Output& output) {
    Map(0, count, output, [=](int i) { return Values(a, i) * Values(b, i) + offset; });
  }

  static void MultiplyRows(const Operand& a, const float* factors, float offset, int count,
                           int rows, const Output& output) {
    MapRows(count, rows, output, [=](int index, int i) {
      return Values(a, index) * Isa::LoadFloats(factors + i) + offset;
    });
  }

  static void Quantize(const float* input, const float* multipliers, const float* offsets,
                       int count, const Output& output) {
    MapFloats(input, count, output, [=](Float values, int i) {
      return values * Isa::LoadFloats(multipliers + i) + Isa::LoadFloats(offsets + i);
    });
  }

  static void QuantizeEvenly(const float* input, float multiplier, float offset, int count,
                             const Output& output) {
    MapFloats(input, count, output,
              [=](Float values, int) { return values * multiplier + offset; });
  }

  static void Activate(const ActivationTask& task) {
    const float *multipliers = task.multipliers, *offsets = task.offsets;
    WithCurve(task.nonlinearity.curve, [&](auto curve) {
      constexpr Curve kCurve = decltype(curve)::kValue;
      const auto activate = [=, nonlinearity = task.nonlinearity](Float values, int i) {
        values = ScaledAndShifted<IsFast(kCurve)>(values, Isa::LoadFloats(multipliers + i),
                                                  Isa::LoadFloats(offsets + i));
        if (kCurve == Curve::kNone) return values;
        values = CurveAt<kCurve>(values, Isa::LoadFloats(nonlinearity.slopes + i));
        return ScaledAndShifted<IsFast(kCurve)>(values, Isa::LoadFloats(nonlinearity.gains + i),
                                                nonlinearity.zero_point);
      };
      if (task.input_format == ActivationFormat::kFloats) {
        return MapFloats(static_cast<const float*>(task.input), task.count, task.output, activate);
      }
      const uint8_t* codes = static_cast<const uint8_t*>(task.input);
      MapRows(task.count, task.rows, task.output, [=](int index, int i) {
        return activate(Isa::ToFloat(Isa::LoadWidened(codes + index)), i);
      });
    });
  }

  static Range FindRange(const float* input, int count) {
    Float lows[4] = {}, highs[4] = {};  // Four of each, to hide the latency.
    Int flaws = {};
    const auto include = [&](int i, Float values) {
      flaws |= Int(values - values);  // Zero, unless a value is not finite.
      lows[i] = Isa::Min(values, lows[i]);
      highs[i] = Isa::Max(values, highs[i]);
    };
    int first = 0;
    for (; first + kWidth <= count; first += kWidth) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) include(i, Isa::LoadFloats(input + first + i * kLanes));
    }
    for (; first < count; first += kLanes)
      include(0, Square<Float>::LoadUpTo(input + first, count - first));
    const Float low = Isa::Min(Isa::Min(lows[0], lows[1]), Isa::Min(lows[2], lows[3]));
    const Float high = Isa::Max(Isa::Max(highs[0], highs[1]), Isa::Max(highs[2], highs[3]));
    Range range = {0, 0};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (low[lane] < range.low) range.low = low[lane];
      if (high[lane] > range.high) range.high = high[lane];
    }
    return AnyBit(flaws) ? Range{0, __builtin_nanf("")} : range;
  }

  static bool AllWithin(const float* input, const float* lows, const float* highs, int count) {
    Int inside = ~Int{};
    const auto include = [&](int i) {
      const Float values = Isa::LoadFloats(input + i);
      inside &= Int((values >= Isa::LoadFloats(lows + i)) & (values <= Isa::LoadFloats(highs + i)));
    };
    int first = 0;
    for (; first + kWidth <= count; first += kWidth) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) include(first + i * kLanes);
    }
    for (; first + kLanes <= count; first += kLanes) include(first);
    for (; first < count; ++first) {
      if (!(input[first] >= lows[first] && input[first] <= highs[first])) return false;
    }
    return !AnyBit(~inside);
  }

  static bool QuantizeAndCheck(const CheckedQuantizeTask& task) {
    // Three vectors hold whole pixels of gray, RGB or RGBA, so their constants need no more loads.
    constexpr int kHeld = 3, kAtOnce = kHeld * kWidth;
    const bool repeats =
        kHeld * kLanes % task.period == 0 && task.output.format == ActivationFormat::kCodes;
    const int whole = repeats ? task.count - task.count % kAtOnce : 0;
    Float multipliers[kHeld], offsets[kHeld], lows[kHeld], highs[kHeld];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kHeld; ++i) {
      multipliers[i] = Isa::LoadFloats(task.multipliers + i * kLanes);
      offsets[i] = Isa::LoadFloats(task.offsets + i * kLanes);
      lows[i] = Isa::LoadFloats(task.lows + i * kLanes);
      highs[i] = Isa::LoadFloats(task.highs + i * kLanes);
    }
    const Writer<Isa> writer(task.output);
    const float* input = task.input;
    Int inside = ~Int{};
    for (int first = 0; first < whole; first += kAtOnce) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4 * kHeld; ++i) {
        const Float value = Isa::LoadFloats(input + first + i * kLanes);
        const int held = i % kHeld;
        inside &= Int((value >= lows[held]) & (value <= highs[held]));
        values[i % 4] = value * multipliers[held] + offsets[held];
        if (i % 4 < 3) continue;
        Isa::StoreUnaligned(static_cast<uint8_t*>(writer.data) + first + i / 4 * kWidth,
                            writer.Codes(values));
      }
    }
    const int end = task.count - task.count % kWidth;
    Map(whole, end, task.output, [&, task](int i) {
      const Float value = Isa::LoadFloats(input + i);
      inside &= Int((value >= Isa::LoadFloats(task.lows + i)) &
                    (value <= Isa::LoadFloats(task.highs + i)));
      return value * Isa::LoadFloats(task.multipliers + i) + Isa::LoadFloats(task.offsets + i);
    });
    if (end == task.count) return !AnyBit(~inside);
    Output rest = task.output;
    rest.data = static_cast<uint8_t*>(rest.data) +
                end * (rest.format == ActivationFormat::kFloats ? sizeof(float) : 1);
    Quantize(input + end, task.multipliers + end, task.offsets + end, task.count - end, rest);
    return !AnyBit(~inside) &&
           AllWithin(input + end, task.lows + end, task.highs + end, task.count - end);
  }

  static int CountCodesOutside(const uint8_t* codes, uint8_t low, uint8_t high, int count) {
    typedef uint8_t Bytes __attribute__((vector_size(sizeof(Int))));
    const Int lows = Isa::SplatCode(low), highs = Isa::SplatCode(high);
    int outside = 0;
    while (count >= kWidth) {
      const int vectors = Least(count / kWidth, 255);  // As many as a byte can count.
      Bytes inside = {};
      for (int i = 0; i < vectors; ++i, codes += kWidth) {
        const Int some = Isa::Load(codes);
        inside -= Bytes(Bytes(Isa::MinCodes(Isa::MaxCodes(some, lows), highs)) == Bytes(some));
      }
      count -= vectors * kWidth;
      uint8_t counts[kWidth];
      memcpy(counts, &inside, kWidth);
      outside += vectors * kWidth;
      for (const uint8_t each : counts) outside -= each;
    }
    for (int i = 0; i < count; ++i) outside += codes[i] < low || codes[i] > high;
    return outside;
  }

 private:
  // `kCount` is the window's, or 0 for any.
  template <int kCount>
  static void MaxPoolOf(PoolWindow window, uint8_t* output) {
    ptrdiff_t held[kCount + 1];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kCount; ++i) held[i] = window.offsets[i];
    for (; window.pixels > 0; --window.pixels, output += window.channels) {
      for (int channel = 0; channel < window.channels; channel += kWidth) {
        const uint8_t* input = Reread(window.input + channel);
        Int largest = {};
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kCount; ++i) {
          largest = Isa::MaxCodes(largest, Isa::Load(input + held[i]));
        }
        for (int i = 0; !kCount && i < window.count; ++i) {
          largest = Isa::MaxCodes(largest, Isa::Load(input + window.offsets[i]));
        }
        WriteBytes<Isa>(output + channel, largest, Least(window.channels - channel, kWidth));
      }
      if (window.pixels > 1) window.input += window.step;
    }
  }

  // Writes results [first, end), of which values_at(i) gives the vector that starts at i.
  template <typename ValuesAt>
  static GRAPHPRESS_INLINE void Map(int first, int end, const Output& output, ValuesAt values_at) {
    const Writer<Isa> writer(output);
    for (; first < end; first += kWidth) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) values[i] = values_at(first + i * kLanes);
      writer.Write(values, first, Least(end - first, kWidth));
    }
  }

  // values_at(index, i) gives the vector at a place of the output, which is place i of its row. A
  // row's last vector may reach into the next row, which overwrites that part.
  template <typename ValuesAt>
  static GRAPHPRESS_INLINE void MapRows(int count, int rows, const Output& output,
                                        ValuesAt values_at) {
    const Writer<Isa> writer(output);
    const int end = count * rows, last_whole = writer.is_float ? -1 : end - kWidth;
    for (int row = 0; row < end; row += count) {
      for (int first = 0; first < count; first += kWidth) {
        const int index = row + first;
        Float values[4];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < 4; ++i) values[i] = values_at(index + i * kLanes, first + i * kLanes);
        if (__builtin_expect(index <= last_whole, 1)) {
          Isa::StoreUnaligned(static_cast<uint8_t*>(writer.data) + index, writer.Codes(values));
        } else {
          writer.Write(values, index, Least(count - first, kWidth));
        }
      }
    }
  }

  template <typename Change>
  static GRAPHPRESS_INLINE void MapFloats(const float* input, int count, const Output& output,
                                          Change change) {
    const int whole = count - count % kWidth;
    Map(0, whole, output, [=](int i) { return change(Isa::LoadFloats(input + i), i); });
    Map(whole, count, output,
        [=](int i) { return change(Square<Float>::LoadUpTo(input + i, count - i), i); });
  }

  static GRAPHPRESS_INLINE Float Values(const Operand& operand, int i) {
    const Int centered =
        Isa::AddInts(Isa::LoadWidened(operand.codes + i), Isa::SplatInt(-operand.zero_point));
    return Isa::ToFloat(centered) * operand.multiplier;
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_ELEMENTWISE_H_

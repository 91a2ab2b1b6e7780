// Everything about the SIMD kernels that does not depend on the instruction set.
//
// `Isa` supplies vector types, a few primitives and the two multiply loops; see avx2/avx2.cc. It
// lives in an unnamed namespace, which keeps each set's copy of these templates private. For the
// same reason, nothing here calls an inline function of the standard library.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_KERNELS_INL_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_KERNELS_INL_H_

#include <string.h>

#include "tools/kernels/kernels.h"

#define GRAPHPRESS_UNROLL _Pragma("GCC unroll 32")
#define GRAPHPRESS_INLINE inline __attribute__((always_inline))

namespace graphpress {

template <typename Isa>
class SimdKernels {
 public:
  static constexpr Kernels Table(const char* name) {
    return {name,
            {Isa::kGemmRows, kLanes, Isa::kGemmVectors, Isa::kSumsInInt16},
            {kWidth, Isa::kTapsPerLane},
            Gemm<Isa::kGemmVectors>,
            Depthwise,
            MaxPool,
            SumPool,
            Rescale,
            Add,
            Multiply,
            Quantize,
            FindRange};
  }

 private:
  using Int = typename Isa::Int;
  using Float = typename Isa::Float;
  static constexpr int kWidth = sizeof(Int);  // Codes in one vector.
  static constexpr int kLanes = kWidth / 4;   // Floats in one vector.

  static constexpr int Min(int a, int b) { return a < b ? a : b; }

  // Copies up to kMax bytes, a power of two, without a call.
  template <int kMax>
  static GRAPHPRESS_INLINE void CopyUpTo(void* to, const void* from, int bytes) {
    if (bytes == kMax) {
      memcpy(to, from, kMax);
      return;
    }
    int done = 0;
    GRAPHPRESS_UNROLL
    for (int chunk = kMax / 2; chunk > 0; chunk /= 2) {
      if (!(bytes & chunk)) continue;
      memcpy(static_cast<char*>(to) + done, static_cast<const char*>(from) + done, chunk);
      done += chunk;
    }
  }

  // An Output, with its bounds in registers.
  struct Writer {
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
          if (first < count) WriteFloats(values[i], index + first, Min(count - first, kLanes));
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

  static GRAPHPRESS_INLINE Float Scale(Int sums, const float* multipliers, const float* offsets) {
    return Isa::Add(Isa::Multiply(Isa::ToFloat(sums), Isa::LoadFloats(multipliers)),
                    Isa::LoadFloats(offsets));
  }

  static GRAPHPRESS_INLINE Float AddResidual(Float values, const uint8_t* codes, Float multiplier) {
    return Isa::Add(values, Isa::Multiply(Isa::ToFloat(Isa::LoadWidened(codes)), multiplier));
  }

  // How a tile ends. Each is compiled apart, since short sums spend most of their time there.
  enum class Ending { kFullCodes, kFullCodesWithResidual, kAny };

  template <int kRows, int kVectors, Ending kEnding>
  static GRAPHPRESS_INLINE void FinishTile(const Int* sums, const GemmTask& task,
                                           const Writer& writer, int first_row) {
    const Epilogue& epilogue = task.epilogue;
    const Float residual_multiplier = Isa::Splat(epilogue.residual_multiplier);
    const ptrdiff_t stride = task.output_stride, start = first_row * stride;
    const bool has_residual = kEnding == Ending::kAny ? epilogue.residual != nullptr
                                                      : kEnding == Ending::kFullCodesWithResidual;
    const int channels = kEnding == Ending::kAny ? task.panel.channels : kVectors * kLanes;
    constexpr int kCount = kRows * kVectors;
    Int codes[(kCount + 3) / 4];
    GRAPHPRESS_UNROLL
    for (int first = 0; first < kCount; first += 4) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int sum = Min(first + i, kCount - 1), channel = sum % kVectors * kLanes;
        const ptrdiff_t index = start + sum / kVectors * stride + channel;
        values[i] = Scale(sums[sum], epilogue.multipliers + channel, epilogue.offsets + channel);
        if (has_residual) {
          values[i] = AddResidual(values[i], epilogue.residual + index, residual_multiplier);
        }
        if (kEnding == Ending::kAny && writer.is_float) {
          writer.WriteFloats(values[i], index, Min(channels - channel, kLanes));
        }
      }
      codes[first / 4] = writer.Codes(values);
    }
    if (kEnding == Ending::kAny && writer.is_float) return;
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      uint8_t* to = static_cast<uint8_t*>(writer.data) + start + row * stride;
      const uint8_t* from = reinterpret_cast<const uint8_t*>(codes) + row * kVectors * kLanes;
      if (kEnding == Ending::kAny) {
        CopyUpTo<(kVectors == 3 ? 4 : kVectors) * kLanes>(to, from, channels);
      } else {
        memcpy(to, from, kVectors * kLanes);
      }
    }
  }

  // Takes tiles of kRows from `row` on, and leaves the rest to a shorter tile.
  template <int kRows, int kVectors, Ending kEnding>
  static void GemmRows(const GemmTask& shared, int row) {
    const GemmTask task = shared;  // Stores of codes could alias the original.
    const Writer writer(task.epilogue.output);
    for (; row + kRows <= task.row_count; row += kRows) {
      Int sums[kRows * kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i] = Isa::Load(task.epilogue.initial_sums + i % kVectors * kLanes);
      }
      Isa::template SumTile<kRows, kVectors>(task, task.rows + row, sums);
      FinishTile<kRows, kVectors, kEnding>(sums, task, writer, row);
    }
    if constexpr (kRows > 1) {
      if (row < task.row_count) GemmRows<kRows / 2, kVectors, Ending::kAny>(shared, row);
    }
  }

  template <int kVectors>
  static void Gemm(const GemmTask& task) {
    if constexpr (kVectors > 1) {
      if (task.panel.channels <= (kVectors - 1) * kLanes) return Gemm<kVectors - 1>(task);
    }
    if (task.epilogue.output.is_float || task.panel.channels < kVectors * kLanes) {
      GemmRows<Isa::kGemmRows, kVectors, Ending::kAny>(task, 0);
    } else if (task.epilogue.residual) {
      GemmRows<Isa::kGemmRows, kVectors, Ending::kFullCodesWithResidual>(task, 0);
    } else {
      GemmRows<Isa::kGemmRows, kVectors, Ending::kFullCodes>(task, 0);
    }
  }

  // kTaps is the task's tap count where that is worth unrolling, and otherwise 0.
  template <int kTaps>
  static void DepthwiseWithTaps(const DepthwiseTask task) {
    const Epilogue& epilogue = task.epilogue;
    const Writer writer(epilogue.output);
    const Float residual_multiplier = Isa::Splat(epilogue.residual_multiplier);
    const int taps = kTaps ? kTaps : task.taps;
    const Int* block_weights = reinterpret_cast<const Int*>(task.weights);
    for (int block = 0; block < Min(task.period, task.row_length); block += kWidth) {
      for (int row = 0; row < task.row_count; ++row) {
        for (int x = block; x < task.row_length; x += task.period) {
          const uint8_t* input = task.input + row * task.input_stride + x;
          const Int* weights = block_weights;
          Int sums[4] = {};
          _Pragma("GCC unroll 5") for (int tap = 0; tap < taps;
                                       tap += Isa::kTapsPerLane, weights += 4) {
            Isa::SumTaps(input, task.tap_offsets + tap, weights, sums);
          }
          Isa::TransposeQuads(sums);
          const ptrdiff_t index = row * task.output_stride + x;
          Float values[4];
          GRAPHPRESS_UNROLL
          for (int i = 0; i < 4; ++i) {
            const int channel = block + i * kLanes;
            values[i] = Scale(Isa::AddInts(sums[i], Isa::Load(epilogue.initial_sums + channel)),
                              epilogue.multipliers + channel, epilogue.offsets + channel);
            if (!epilogue.residual) continue;
            values[i] =
                AddResidual(values[i], epilogue.residual + index + i * kLanes, residual_multiplier);
          }
          writer.Write(values, index, Min(task.row_length - x, kWidth));
        }
      }
      block_weights += taps / Isa::kTapsPerLane * 4;
    }
  }

  static void Depthwise(const DepthwiseTask& task) {
    constexpr int k3x3 = (9 + Isa::kTapsPerLane - 1) / Isa::kTapsPerLane * Isa::kTapsPerLane;
    task.taps == k3x3 ? DepthwiseWithTaps<k3x3>(task) : DepthwiseWithTaps<0>(task);
  }

  static void MaxPool(const PoolWindow& window, uint8_t* output) {
    for (int channel = 0; channel < window.channels; channel += kWidth) {
      Int largest = {};
      for (int i = 0; i < window.count; ++i) {
        largest = Isa::MaxCodes(largest, Isa::Load(window.input + window.offsets[i] + channel));
      }
      CopyUpTo<kWidth>(output + channel, &largest, Min(window.channels - channel, kWidth));
    }
  }

  static void SumPool(const PoolWindow& window, int32_t initial_sum, float multiplier, float offset,
                      const Output& output) {
    const Writer writer(output);
    for (int channel = 0; channel < window.channels; channel += kWidth) {
      const Int initial = Isa::SplatInt(initial_sum);
      Int sums[4] = {initial, initial, initial, initial};
      for (int pixel = 0; pixel < window.count; ++pixel) {
        const uint8_t* codes = window.input + window.offsets[pixel] + channel;
        GRAPHPRESS_UNROLL
        for (int i = 0; i < 4; ++i) {
          sums[i] = Isa::AddInts(sums[i], Isa::LoadWidened(codes + i * kLanes));
        }
      }
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        values[i] = Isa::Add(Isa::Multiply(Isa::ToFloat(sums[i]), Isa::Splat(multiplier)),
                             Isa::Splat(offset));
      }
      writer.Write(values, channel, Min(window.channels - channel, kWidth));
    }
  }

  // Writes `count` results, of which values_at(i) gives the vector that starts at i.
  template <typename ValuesAt>
  static GRAPHPRESS_INLINE void Map(int count, const Output& output, ValuesAt values_at) {
    const Writer writer(output);
    for (int first = 0; first < count; first += kWidth) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) values[i] = values_at(first + i * kLanes);
      writer.Write(values, first, Min(count - first, kWidth));
    }
  }

  static GRAPHPRESS_INLINE Float Values(const Operand& operand, int i) {
    const Int centered =
        Isa::AddInts(Isa::LoadWidened(operand.codes + i), Isa::SplatInt(-operand.zero_point));
    return Isa::Multiply(Isa::ToFloat(centered), Isa::Splat(operand.multiplier));
  }

  static void Rescale(const Operand& a, float offset, int count, const Output& output) {
    Map(count, output, [=](int i) { return Isa::Add(Values(a, i), Isa::Splat(offset)); });
  }

  static void Add(const Operand& a, const Operand& b, float offset, int count,
                  const Output& output) {
    Map(count, output,
        [=](int i) { return Isa::Add(Isa::Add(Values(a, i), Values(b, i)), Isa::Splat(offset)); });
  }

  static void Multiply(const Operand& a, const Operand& b, float offset, int count,
                       const Output& output) {
    Map(count, output, [=](int i) {
      return Isa::Add(Isa::Multiply(Values(a, i), Values(b, i)), Isa::Splat(offset));
    });
  }

  // Float inputs belong to the caller and cannot be overread: past `count`, this gives zeros.
  static GRAPHPRESS_INLINE Float LoadWithin(const float* input, int i, int count) {
    if (i + kLanes <= count) return Isa::LoadFloats(input + i);
    float rest[kLanes] = {};
    for (int lane = 0; i + lane < count; ++lane) rest[lane] = input[i + lane];
    return Isa::LoadFloats(rest);
  }

  static void Quantize(const float* input, const float* multipliers, const float* offsets,
                       int count, const Output& output) {
    Map(count, output, [=](int i) {
      return Isa::Add(Isa::Multiply(LoadWithin(input, i, count), Isa::LoadFloats(multipliers + i)),
                      Isa::LoadFloats(offsets + i));
    });
  }

  static Range FindRange(const float* input, int count) {
    const Float zero = Isa::Splat(0);
    Float low = zero, high = zero;
    for (int i = 0; i < count; i += kLanes) {
      Float values = LoadWithin(input, i, count);
      values = Isa::Add(values, Isa::Multiply(values, zero));  // Infinities become NaN,
      low = Isa::Min(values, low);                             // which these two pass over.
      high = Isa::Max(values, high);
    }
    float lows[kLanes], highs[kLanes];
    memcpy(lows, &low, sizeof lows);
    memcpy(highs, &high, sizeof highs);
    Range range = {0, 0};
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lows[lane] < range.low) range.low = lows[lane];
      if (highs[lane] > range.high) range.high = highs[lane];
    }
    return range;
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_KERNELS_INL_H_

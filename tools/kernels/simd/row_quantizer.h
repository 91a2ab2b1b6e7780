// Rounds rows of floats, each with a scale of its own.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_ROW_QUANTIZER_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_ROW_QUANTIZER_H_

#include "tools/kernels/simd/epilogue.h"
#include "tools/kernels/simd/turning.h"

namespace graphpress {

template <typename Isa>
class SimdRowQuantizer {
 public:
  static void Run(const RowQuantizeTask& __restrict task) {
    // Finding a scale is a long chain of instructions, so short rows do it side by side.
    const int pitch = (task.length + kWidth - 1) / kWidth * kWidth;
    const int at_once = pitch < kRowScratchFloats ? kRowScratchFloats / pitch : 1;
    for (int first = 0; first < task.rows; first += at_once) {
      const int count = Least(task.rows - first, at_once);
      for (int i = 0; i < count; ++i) {
        task.scales[first + i] = Prepare(task, task.input + ptrdiff_t{first + i} * task.length,
                                         task.scratch + i * pitch);
      }
      for (int i = 0; i < count; ++i) {
        Round(task, task.scratch + i * pitch, task.scales[first + i],
              task.codes + (first + i) * task.stride);
      }
    }
  }

 private:
  using Int = typename Isa::Int;
  using Float = typename Isa::Float;
  typedef int32_t Signed __attribute__((vector_size(sizeof(Int))));
  typedef uint32_t Unsigned __attribute__((vector_size(sizeof(Int))));
  static constexpr int kWidth = sizeof(Int), kLanes = kWidth / 4;

  template <int kDistance = kLanes / 2, typename Vector, int... kLane>
  static GRAPHPRESS_INLINE auto Largest(Vector v, std::integer_sequence<int, kLane...> lanes) {
    const Vector other = __builtin_shufflevector(v, v, (kLane ^ kDistance)...);
    v = v > other ? v : other;
    if constexpr (kDistance > 1) {
      return Largest<kDistance / 2>(v, lanes);
    } else {
      return v[0];
    }
  }

  // Writes a row's values, and returns their scale. As signed integers, positive floats keep their
  // order, and as unsigned ones the negative floats are the largest. So NaN too is found.
  static GRAPHPRESS_INLINE float Prepare(const RowQuantizeTask& task, const float* row, float* to) {
    Signed highs[2] = {};
    Unsigned lows[2] = {};
    const auto include = [&](int half, int i, Float input) GRAPHPRESS_INLINE_LAMBDA {
      const Float values =
          input * Isa::LoadFloats(task.multipliers + i) + Isa::LoadFloats(task.offsets + i);
      Isa::StoreUnaligned(to + i, Int(values));
      highs[half] = highs[half] > Signed(values) ? highs[half] : Signed(values);
      lows[half] = lows[half] > Unsigned(values) ? lows[half] : Unsigned(values);
    };
    int i = 0;
    for (; i + 2 * kLanes <= task.length; i += 2 * kLanes) {
      include(0, i, Isa::LoadFloats(row + i));
      include(1, i + kLanes, Isa::LoadFloats(row + i + kLanes));
    }
    for (; i < task.length; i += kLanes) {
      include(0, i, Square<Float>::LoadUpTo(row + i, task.length - i));
    }
    constexpr std::make_integer_sequence<int, kLanes> kEach;
    constexpr uint32_t kSign = 1u << 31, kInfinity = 0x7f800000;
    const uint32_t lowest = Largest(lows[0] > lows[1] ? lows[0] : lows[1], kEach);
    const uint32_t bits[2] = {uint32_t(Largest(highs[0] > highs[1] ? highs[0] : highs[1], kEach)),
                              lowest > kSign ? lowest - kSign : 0};
    if (bits[0] >= kInfinity || bits[1] >= kInfinity) return __builtin_nanf("");
    const int rooms[2] = {255 - task.zero_point, task.zero_point};
    float scale = task.least_scale;
    GRAPHPRESS_UNROLL
    for (int side = 0; side < 2; ++side) {
      float extent;
      memcpy(&extent, bits + side, sizeof extent);
      if (rooms[side]) scale = AtLeast(extent / rooms[side], scale);
    }
    return scale;
  }

  static GRAPHPRESS_INLINE void Round(const RowQuantizeTask& task, const float* row, float scale,
                                      uint8_t* codes) {
    if (scale != scale) return void(memset(codes, task.zero_point, task.length));
    const float factor = 1 / scale, zero_point = task.zero_point;
    for (int first = 0; first < task.length; first += kWidth) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        values[i] = Isa::LoadFloats(row + first + i * kLanes) * factor + zero_point;
        values[i] = Isa::Min(values[i], Isa::Splat(255));
      }
      Isa::StoreUnaligned(codes + first, RoundAndPack<Isa>(values));
    }
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_ROW_QUANTIZER_H_

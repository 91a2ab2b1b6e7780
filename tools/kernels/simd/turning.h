// Transposes squares of floats, on the compiler's own vectors.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_TURNING_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_TURNING_H_

#include <utility>

#include "tools/kernels/simd/float_epilogue.h"

namespace graphpress {
namespace {

template <typename Wide>
class Square {
 public:
  static constexpr int kLanes = sizeof(Wide) / sizeof(float);

  // Reads `count` floats, or a vector if there are more. The other lanes are zero.
  static GRAPHPRESS_INLINE Wide LoadUpTo(const float* from, int count) {
    return count >= kLanes ? LoadFloats<Wide>(from) : LoadPart(from, count);
  }

  static GRAPHPRESS_INLINE void StoreUpTo(float* to, const Wide& values, int count) {
#ifdef __AVX512F__
    if constexpr (kLanes == 16) {
      if (count < kLanes) return _mm512_mask_storeu_ps(to, (1 << count) - 1, values);
    }
#endif
    if (count < kLanes) return StorePart(to, &values, count);
    memcpy(to, &values, sizeof values);
  }

  // Writes column i of a matrix to to[i * pitch], with zeros where the matrix has ended.
  static GRAPHPRESS_INLINE void Turn(const float* from, ptrdiff_t stride, int rows, int columns,
                                     Wide* to, ptrdiff_t pitch) {
    if (rows >= kLanes && columns >= kLanes) return TurnWhole(from, stride, to, pitch);
    TurnPart(from, stride, rows, columns, to, pitch);
  }

 private:
  static GRAPHPRESS_INLINE Wide LoadPart(const float* from, int count) {
#ifdef __AVX512F__
    if constexpr (kLanes == 16)
      return _mm512_maskz_loadu_ps(count > 0 ? (1 << count) - 1 : 0, from);
#endif
#ifdef __FMA__
    if constexpr (kLanes == 8) {
      const __m256i lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
      return _mm256_maskload_ps(from, _mm256_cmpgt_epi32(_mm256_set1_epi32(count), lanes));
    }
#endif
    return CopyOfPart(from, count);
  }

  static GRAPHPRESS_NOINLINE Wide CopyOfPart(const float* from, int count) {
    Wide values = {};
    if (count > 0) memcpy(&values, from, count * sizeof(float));
    return values;
  }

  static GRAPHPRESS_NOINLINE void StorePart(float* to, const Wide* values, int count) {
    memcpy(to, values, count * sizeof(float));
  }

  // One instruction shuffles a block of lanes. With 256 bits, that is half a vector.
  static constexpr int kBlock = kLanes == 8 ? 4 : kLanes;

  template <int kFirst, int... kLane>
  static GRAPHPRESS_INLINE Wide Interleave(Wide a, Wide b, std::integer_sequence<int, kLane...>) {
    return __builtin_shufflevector(
        a, b, (kLane / kBlock * kBlock + kFirst + kLane % kBlock / 2 + kLane % 2 * kLanes)...);
  }

  // Joins the blocks that start at `from` in rows that are kBlock apart.
  static GRAPHPRESS_INLINE Wide LoadBlocks(const float* from, ptrdiff_t stride) {
    if constexpr (kBlock == kLanes) {
      return LoadFloats<Wide>(from);
    } else {
      using Four = float __attribute__((vector_size(16)));
      return __builtin_shufflevector(
          LoadFloats<Four>(from), LoadFloats<Four>(from + kBlock * stride), 0, 1, 2, 3, 4, 5, 6, 7);
    }
  }

  // Interleaving the upper rows with the lower ones, once for each bit of an index, does it.
  static GRAPHPRESS_NOINLINE void TurnWhole(const float* from, ptrdiff_t stride, Wide* to,
                                            ptrdiff_t pitch) {
    constexpr std::make_integer_sequence<int, kLanes> kEach;
    constexpr int kHalf = kBlock / 2, kTurns = __builtin_ctz(kBlock);
    GRAPHPRESS_UNROLL
    for (int first = 0; first < kLanes; first += kBlock) {
      Wide rows[kTurns + 1][kBlock];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kBlock; ++i) rows[0][i] = LoadBlocks(from + i * stride + first, stride);
      GRAPHPRESS_UNROLL
      for (int turn = 0; turn < kTurns; ++turn) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kHalf; ++i) {
          rows[turn + 1][2 * i] = Interleave<0>(rows[turn][i], rows[turn][i + kHalf], kEach);
          rows[turn + 1][2 * i + 1] =
              Interleave<kHalf>(rows[turn][i], rows[turn][i + kHalf], kEach);
        }
      }
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kBlock; ++i) to[(first + i) * pitch] = rows[kTurns][i];
    }
  }

  static GRAPHPRESS_NOINLINE void TurnPart(const float* from, ptrdiff_t stride, int rows,
                                           int columns, Wide* to, ptrdiff_t pitch) {
    Wide padded[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      padded[i] = i < rows ? LoadUpTo(from + i * stride, columns) : Wide{};
    }
    TurnWhole(reinterpret_cast<const float*>(padded), kLanes, to, pitch);
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_TURNING_H_

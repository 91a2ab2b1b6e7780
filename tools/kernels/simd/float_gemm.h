// The matrix product under a float graph's convolutions and dense layers.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_GEMM_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_GEMM_H_

#include "tools/kernels/simd/float_epilogue.h"

#ifdef __ARM_NEON
#include "tools/kernels/arm/floats.h"
#endif

namespace graphpress {
namespace {

template <typename Wide>
class FloatProduct {
 public:
  static constexpr int kLanes = sizeof(Wide) / sizeof(float);
#ifdef __ARM_NEON
  static constexpr int kTileRows = kFloatRows, kTileVectors = NeonVectors::kGemmVectors;
#else
  static constexpr int kTileRows = 6, kTileVectors = kLanes == 16 ? 4 : 2;
#endif

  template <int kVectors = kTileVectors>
  static void Run(const FloatProductTask& task) {
    if constexpr (kVectors > 1) {
      if (task.channels <= (kVectors - 1) * kLanes) return Run<kVectors - 1>(task);
    }
    // A block's sums and weights stay in the first-level cache while all its rows are multiplied.
    constexpr int kBlockRows = (47 / kTileRows + 1) * kTileRows, kSlack = 11;
    constexpr int kStepBytes = kVectors * sizeof(Wide);
    constexpr int kBlockDepth = (16 << 10) / kStepBytes / 4 * 4;
    Wide sums[(kBlockRows + kSlack) * kVectors];
    const FloatRows& input = task.input;
    for (int row = 0, rows; row < input.count; row += rows) {
      rows = input.count - row <= kBlockRows + kSlack ? input.count - row : kBlockRows;
      const ptrdiff_t pace = Least(kStepBytes * DepthAtOnce(kVectors) * kTileRows / rows + 1, 64);
      const float* weights = task.weights;
      for (int piece = 0; piece < input.pieces; ++piece) {
        const float* start = input.data + row * input.stride + piece * input.piece_stride;
        for (int first = 0; first < input.piece_depth; first += kBlockDepth) {
          const int depth = Least(input.piece_depth - first, kBlockDepth);
          const float* next = weights + depth * kVectors * kLanes;
          Sum<kVectors>({start + first, input.stride, rows, depth, weights, weights != task.weights,
                         sums, reinterpret_cast<const char*>(next), pace});
          weights = next;
        }
      }
      for (int i = 0; i < kVectors; ++i) {
        const Wide* next = sums + i;
        FloatEpilogueWriter<Wide, false>(task.epilogue, i * kLanes, task.channels)
            .WriteEach(row * task.output_stride, task.output_stride, rows,
                       [&] { return (next += kVectors)[-kVectors]; });
      }
    }
  }

 private:
  // In one round of the inner loop, which has about 24 multiplies on x86.
  static constexpr int DepthAtOnce(int vectors) {
#ifdef __ARM_NEON
    return kFloatDepth;
#else
    return 4 / vectors;
#endif
  }

  struct Block {
    const float* input;
    ptrdiff_t stride;
    int rows, depth;
    const float* weights;
    bool continues;  // Whether `sums` holds those of an earlier part of the depth.
    Wide* sums;
    const char* ahead;  // The weights that come next, of which each round fetches `pace` bytes.
    ptrdiff_t pace;
  };

  template <int kVectors, int kRows>
  static GRAPHPRESS_INLINE void AddOne(const float* input, ptrdiff_t stride, const float* weights,
                                       Wide* sums) {
    Wide factors[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) factors[i] = LoadFloats<Wide>(weights + i * kLanes);
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Wide value = Filled<Wide>(input[row * stride]);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        sums[row * kVectors + i] = MultiplyAdd(value, factors[i], sums[row * kVectors + i]);
      }
    }
  }

  // Takes tiles of kRows, and leaves the rest to shorter ones.
  template <int kVectors, int kRows = kTileRows>
  static GRAPHPRESS_NOINLINE void Sum(Block block) {
    constexpr int kSums = kRows * kVectors, kWidth = kVectors * kLanes;
    constexpr int kDepth = DepthAtOnce(kVectors);
    const ptrdiff_t stride = block.stride;
    [[maybe_unused]] const ptrdiff_t pace = block.pace;
    const char* ahead = block.ahead;
    for (; block.rows >= kRows; block.rows -= kRows, block.input += kRows * stride) {
      Wide sums[kSums] = {};
      if (block.continues) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kSums; ++i) sums[i] = block.sums[i];
      }
      const float *input = block.input, *weights = block.weights;
      const float* const end = input + block.depth;
      for (int rest = block.depth % kDepth; rest > 0; --rest, ++input, weights += kWidth) {
        AddOne<kVectors, kRows>(input, stride, weights, sums);
      }
#ifdef __ARM_NEON
      if (input != end) {
        AddChunks<FloatsByElement<kRows, kVectors>>(reinterpret_cast<const uint8_t*>(input),
                                                    stride * sizeof(float), weights,
                                                    block.depth / kDepth, sums);
      }
#else
      for (; input != end; input = Reread(input + kDepth), weights += kDepth * kWidth) {
        __builtin_prefetch(ahead += pace, 0, 2);
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kDepth; ++i) {
          AddOne<kVectors, kRows>(Reread(input) + i, stride, weights + i * kWidth, sums);
        }
      }
#endif
      Wide* const stored = Reread(block.sums);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kSums; ++i) stored[i] = sums[i];
      block.sums += kSums;
    }
    block.ahead = ahead;
    if constexpr (kRows > 1) {
      if (block.rows) Sum<kVectors, (kRows + 1) / 2>(block);
    }
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOAT_GEMM_H_

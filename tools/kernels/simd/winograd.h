// Winograd's F(4x4, 3x3) in integers: a quarter of the multiplies, and the very same sums.
//
// With the points 0, 1, -1, 2, -2 and infinity, transformed inputs stay within 100 * 255, and the
// packer scales the weights' transform to whole numbers within 144 * 128: both fit int16. The
// result is 576 times the sum, modulo 2^32. Multiplying by the inverse of 9 leaves 64 times the
// sum, which is exact while the sum is within 2^25. The packer checks that.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_WINOGRAD_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_WINOGRAD_H_

#include "tools/kernels/simd/epilogue.h"
#include "tools/kernels/simd/tiles.h"

namespace graphpress {

constexpr uint32_t kWinogradFactor = 9 * 64, kInverseOf9 = 0x38e38e39;

template <typename Isa>
class SimdWinograd {
  using Int = typename Isa::Int;
  using Words = typename Isa::Words;  // Both are unsigned, so that they may wrap around.
  using Dwords = typename Isa::Dwords;
  static constexpr int kLanes = sizeof(Int) / 4;

 public:
  static void TransformInput(const uint8_t* const* pixels, int channels, uint8_t* row,
                             ptrdiff_t plane_bytes) {
    constexpr int kSize = kWinogradInputs;
    for (int channel = 0; channel < channels; channel += 2 * kLanes, row += sizeof(Words)) {
      // The first and last rows are each used once, so only the four inner rows are kept.
      Words inner[kSize][kSize], line[kSize];
      GRAPHPRESS_UNROLL
      for (int y = 1; y < kSize - 1; ++y) LoadLine(pixels + y * kSize, channel, inner[y]);
      LoadLine(pixels, channel, inner[0]);
      GRAPHPRESS_UNROLL
      for (int x = 0; x < kSize; ++x) {
        GRAPHPRESS_UNROLL
        for (int y = 0; y < kSize; ++y) line[y] = y < kSize - 1 ? inner[y][x] : Words{};
        InputLine(line);
        GRAPHPRESS_UNROLL
        for (int y = 0; y < kSize - 1; ++y) {
          Isa::Store(reinterpret_cast<Int*>(row + (y * kSize + x) * plane_bytes), Int(line[y]));
        }
        inner[kSize - 1][x] = line[kSize - 1];
      }
      LoadLine(pixels + (kSize - 1) * kSize, channel, line);
      GRAPHPRESS_UNROLL
      for (int x = 0; x < kSize; ++x) {
        Isa::Store(reinterpret_cast<Int*>(row + ((kSize - 1) * kSize + x) * plane_bytes),
                   Int(line[x] + inner[kSize - 1][x]));
      }
    }
  }

  template <int kVectors = Isa::kGemmVectors>
  static void Run(const WinogradTask& task) {
    if constexpr (constexpr int kFewer = kVectors - Isa::kVectorsAtOnce; kFewer > 0) {
      if (task.channels <= kFewer * kLanes) return Run<kFewer>(task);
    }
    static constexpr int32_t kZeros[kVectors * kLanes] = {};
    const int tiles = task.input.count;
    // An odd count of rows spreads the planes over the cache's sets.
    const ptrdiff_t plane = (tiles | 1) * kVectors, plane_weights = task.steps * kVectors;
    // As few as two passes over a plane must prefetch all of the next, and wide vectors fill a
    // line.
    constexpr int kRows = Tiles<Isa, kVectors>::kTileRows,
                  kFetches = sizeof(Int) == 64 ? kVectors : 1;
    const ptrdiff_t pace = Prefetcher::Pace(kVectors * sizeof(Int) / kFetches, kRows, tiles);
    Int* products = static_cast<Int*>(task.products);
    const Int* weights = reinterpret_cast<const Int*>(task.weights);
    for (int i = 0; i < kWinogradPlanes; ++i, weights += plane_weights) {
      Prefetcher prefetcher = {reinterpret_cast<const char*>(weights + plane_weights), pace};
      Tiles<Isa, kVectors>::template Sum<typename Isa::WordProduct, kRows, kFetches>(
          {task.input.data + i * task.input_plane_bytes, task.input.stride, tiles, weights,
           task.steps, kZeros, products + i * plane},
          0, tiles, prefetcher);
    }
    for (int i = 0; i < tiles; ++i) {
      WriteTile<kVectors>(task, task.tiles[i], products + i * kVectors, plane);
    }
  }

  template <int kVectors>
  static GRAPHPRESS_INLINE void WriteTile(const WinogradTask& task, const WinogradTile& tile,
                                          const Int* products, ptrdiff_t plane) {
    Int sums[kWinogradOutputs][kWinogradOutputs * kVectors];
    for (int vector = 0; vector < kVectors; ++vector) {
      TransformOutput(products + vector, plane,
                      Isa::Load(task.epilogue.initial_sums + vector * kLanes), sums[0] + vector,
                      kVectors);
    }
    for (int y = 0; y < tile.rows; ++y) {
      EpilogueWriter<Isa, kVectors>::Run(
          sums[y], tile.columns, task.epilogue,
          {0, task.channels, tile.output_index + y * task.output_row_stride,
           task.output_pixel_stride});
    }
  }

  // Leaves four results at the start. The last product counts double, since its weights were halved
  // to fit int16.
  static GRAPHPRESS_INLINE void OutputLine(Dwords* m) {
    const Dwords sum1 = m[1] + m[2], difference1 = m[1] - m[2];
    const Dwords sum2 = m[3] + m[4], difference2 = m[3] - m[4];
    m[0] += sum1 + sum2;
    m[1] = difference1 + (difference2 << 1);
    m[2] = sum1 + (sum2 << 2);
    m[3] = difference1 + (difference2 << 3) + (m[5] << 1);
  }

 private:
  static GRAPHPRESS_INLINE void LoadLine(const uint8_t* const* pixels, int channel, Words* line) {
    GRAPHPRESS_UNROLL
    for (int x = 0; x < kWinogradInputs; ++x) {
      line[x] = Isa::LoadWords(Reread(pixels)[x] + channel) - uint16_t{Isa::kCodeOffset};
    }
    InputLine(line);
  }

  static GRAPHPRESS_INLINE void InputLine(Words* d) {
    const Words even = d[4] - d[2], odd = d[3] - d[1];
    const Words even4 = d[4] - (d[2] << 2), odd4 = d[3] - (d[1] << 2);
    d[0] = even + ((d[0] - d[2]) << 2);
    d[5] = d[5] - d[3] - (odd << 2);
    d[1] = even4 + odd4;
    d[2] = even4 - odd4;
    d[3] = even + (odd + odd);
    d[4] = even - (odd + odd);
  }

  static GRAPHPRESS_INLINE void TransformOutput(const Int* products, ptrdiff_t plane, Int initial,
                                                Int* sums, int pixel_step) {
    constexpr int kSize = kWinogradInputs;
    Dwords across[kSize][kWinogradOutputs], line[kSize];
    for (int y = 0; y < kSize; ++y) {
      GRAPHPRESS_UNROLL
      for (int x = 0; x < kSize; ++x) line[x] = Dwords(products[(y * kSize + x) * plane]);
      OutputLine(line);
      GRAPHPRESS_UNROLL
      for (int x = 0; x < kWinogradOutputs; ++x) across[y][x] = line[x];
    }
    for (int x = 0; x < kWinogradOutputs; ++x) {
      GRAPHPRESS_UNROLL
      for (int y = 0; y < kSize; ++y) line[y] = across[y][x];
      OutputLine(line);
      GRAPHPRESS_UNROLL
      for (int y = 0; y < kWinogradOutputs; ++y) {
        const Int sum = Isa::ShiftRight(Int(line[y] * kInverseOf9), 6);
        sums[(y * kWinogradOutputs + x) * pixel_step] = Isa::AddInts(sum, initial);
      }
    }
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_WINOGRAD_H_

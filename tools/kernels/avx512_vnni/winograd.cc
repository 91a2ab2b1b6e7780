// The products are stored tile by tile, so that the output transform reads them in order. It has
// little other work to hide the latency of the second-level cache.

#include "tools/kernels/avx512_vnni/winograd.h"

#include "tools/kernels/avx512_vnni/dots.h"
#include "tools/kernels/simd/winograd.h"

namespace graphpress {
namespace {

using Isa = Dots512;
using Int = Isa::Int;
using Float = Isa::Float;
using Dwords = Isa::Dwords;
constexpr int kLanes = 16, kSize = kWinogradInputs, kOutputs = kWinogradOutputs;

template <int kVectors>
class Winograd {
 public:
  static void Run(const WinogradTask& task) {
    if constexpr (kVectors > 1) {
      if (task.channels <= (kVectors - 1) * kLanes) return Winograd<kVectors - 1>::Run(task);
    }
    const int tiles = task.input.count;
    Int* products = static_cast<Int*>(task.products);
    const Int* weights = reinterpret_cast<const Int*>(task.weights);
    const ptrdiff_t plane_weights = task.steps * kVectors;
    const ptrdiff_t pace = Least(kVectors * sizeof(Int) / TileCount(tiles, kTileRows) + 1, 64);
    for (int plane = 0; plane < kWinogradPlanes; ++plane, weights += plane_weights) {
      Multiply<kTileRows>(task, task.input.data + plane * task.input_plane_bytes, tiles, weights,
                          products + plane * kPlaneStep,
                          {reinterpret_cast<const char*>(weights + plane_weights), pace});
    }
    const bool is_plain = RoundsPlainly(task.epilogue) && !task.epilogue.residual;
    for (int i = 0; i < tiles; ++i, products += kTileStep) {
      const WinogradTile& tile = task.tiles[i];
      if (!is_plain) SimdWinograd<Isa>::WriteTile<kVectors>(task, tile, products, kPlaneStep);
      for (int vector = 0; is_plain && vector < kVectors; ++vector) {
        WriteCodes(task, tile, products + vector, vector * kLanes);
      }
    }
  }

 private:
  static constexpr int kTileRows = 6;
  static constexpr int kPlaneStep = kVectors, kTileStep = kWinogradPlanes * kVectors;

  template <int kRows>
  static GRAPHPRESS_NOINLINE void Multiply(const WinogradTask& task, const uint8_t* input, int rows,
                                           const Int* weights, Int* products, Prefetcher ahead) {
    const ptrdiff_t stride = task.input.stride, bytes = task.steps * kStepBytes;
    const int full_tiles = rows - TileCount(rows, kRows) * (kRows - 1);
    for (int tiles = full_tiles; tiles > 0; --tiles, rows -= kRows) {
      Int sums[kRows * kVectors];
      const uint8_t* inputs[kRows];
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row, input += stride) inputs[row] = Reread(input + bytes);
      GRAPHPRESS_UNROLL
      for (Int& sum : sums) Isa::Pin(sum = Int{});
      const Int* step = weights;
      ptrdiff_t at = -bytes;
      do {
        ahead.Fetch();
        Int held[kVectors];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) Isa::Pin(held[i] = step[i]);
        GRAPHPRESS_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const Int words = Isa::BroadcastStep(inputs[row] + at);
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kVectors; ++i)
            Isa::DotWords(sums[row * kVectors + i], words, held[i]);
        }
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) Isa::Pin(held[i]);
        step += kVectors;
      } while (at += kStepBytes);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        Isa::Store(products + i / kVectors * kTileStep + i % kVectors, sums[i]);
      }
      products += kRows * kTileStep;
    }
    if constexpr (kRows > 1) {
      if (rows) Multiply<kRows - 1>(task, input, rows, weights, products, ahead);
    }
  }

  static GRAPHPRESS_INLINE void WriteCodes(const WinogradTask& task, const WinogradTile& tile,
                                           const Int* products, int channel) {
    const Epilogue& epilogue = task.epilogue;
    Dwords across[kSize][kOutputs], line[kSize];
    GRAPHPRESS_UNROLL
    for (int y = 0; y < kSize; ++y) {
      GRAPHPRESS_UNROLL
      for (int x = 0; x < kSize; ++x) {
        Int product = products[(y * kSize + x) * kPlaneStep];
        if (x > 0 && x < 5) Isa::Pin(product);
        line[x] = Dwords(product);
      }
      // The transform adds this product once to every output, so it can carry the initial sums.
      if (y == 1) line[1] += Dwords(Isa::Load(epilogue.initial_sums + channel)) * kWinogradFactor;
      SimdWinograd<Isa>::OutputLine(line);
      GRAPHPRESS_UNROLL
      for (int x = 0; x < kOutputs; ++x) {
        Int value = Int(line[x]);
        Isa::Pin(value);
        across[y][x] = Dwords(value);
      }
    }
    // The sums come out 64 times too large, which changes no rounding.
    const Float multiplier = Isa::LoadFloats(epilogue.multipliers + channel) * (1.f / 64);
    const Float offset = Isa::LoadFloats(epilogue.offsets + channel);
    const bool clamps = epilogue.low_code > 0 || epilogue.high_code < 255;
    const uint64_t mask = (uint64_t{1} << Least(task.channels - channel, kLanes)) - 1;
    uint8_t* output = static_cast<uint8_t*>(epilogue.output.data) + tile.output_index + channel;
    const ptrdiff_t row_stride = task.output_row_stride, pixel_stride = task.output_pixel_stride;
    const int rows = tile.rows, columns = tile.columns;
    GRAPHPRESS_UNROLL
    for (int x = 0; x < kOutputs; ++x, output += pixel_stride) {
      if (x && x >= columns) break;
      GRAPHPRESS_UNROLL
      for (int y = 0; y < kSize; ++y) line[y] = across[y][x];
      SimdWinograd<Isa>::OutputLine(line);
      Float values[kOutputs];
      GRAPHPRESS_UNROLL
      for (int y = 0; y < kOutputs; ++y) {
        values[y] = Isa::ToFloat(Int(line[y] * kInverseOf9)) * multiplier + offset;
      }
      Int codes = RoundAndPack<Isa>(values);
      if (clamps) {
        codes = Isa::MinCodes(Isa::MaxCodes(codes, Isa::SplatCode(epilogue.low_code)),
                              Isa::SplatCode(epilogue.high_code));
      }
      GRAPHPRESS_UNROLL
      for (int y = 0; y < kOutputs; ++y) {
        if (y == 0 || y < rows) Isa::StorePart<kLanes>(output + y * row_stride, codes, y, mask);
      }
    }
  }
};

}  // namespace

inline namespace GRAPHPRESS_BUILD {

void VnniWinograd(const WinogradTask& task) { Winograd<Isa::kGemmVectors>::Run(task); }

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

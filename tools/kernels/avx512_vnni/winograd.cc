// The products are stored tile by tile, so that the output transform reads them in order. It has
// little other work to hide the latency of the second-level cache.

#include "tools/kernels/avx512_vnni/winograd.h"

#include "tools/kernels/avx512_vnni/steps.h"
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
    // With fewer vectors, the row terms would take all that pairs save.
    constexpr bool kMayPair = kVectors > 2;
    task.column_terms ? MultiplyPlanes<kMayPair>(task) : MultiplyPlanes<false>(task);
    const bool is_plain = RoundsPlainly(task.epilogue) && !task.epilogue.residual;
    const Curve curve = CurveToCodes(task.epilogue);
    for (int i = 0; i < tiles; ++i, products += kTileStep) {
      const WinogradTile& tile = task.tiles[i];
      if (is_plain) {
        WriteTile<Curve::kNone>(task, tile, products);
      } else if (curve == Curve::kPrelu) {
        WriteTile<Curve::kPrelu>(task, tile, products);
      } else if (curve == Curve::kFastSwish) {
        WriteTile<Curve::kFastSwish>(task, tile, products);
      } else {
        SimdWinograd<Isa>::WriteTile<kVectors>(task, tile, products, kPlaneStep);
      }
    }
  }

 private:
  static constexpr int kPlaneStep = kVectors, kTileStep = kWinogradPlanes * kVectors;
  // For each step, or kStepsPerPair of them. As few as two passes over a plane's weights, or three
  // with pairs, must prefetch all of the next plane's.
  template <bool kPairs>
  static constexpr int kFetches = kPairs ? 6 : (kVectors + 1) / 2;

  template <bool kPairs>
  static GRAPHPRESS_INLINE void MultiplyPlanes(const WinogradTask& task) {
    constexpr int kRows = kPairs && kVectors == 4 ? kPairedTileRows : 6;
    const int tiles = task.input.count, fetches = TileCount(tiles, kRows) * kFetches<kPairs>;
    const Int* weights = reinterpret_cast<const Int*>(task.weights);
    const ptrdiff_t plane_weights = task.steps * kVectors;
    const ptrdiff_t pace =
        Least((kPairs ? kStepsPerPair : 1) * kVectors * sizeof(Int) / fetches + 1, 64);
    for (int plane = 0; plane < kWinogradPlanes; ++plane, weights += plane_weights) {
      Multiply<kRows, kPairs>(task, task.input.data + plane * task.input_plane_bytes, tiles,
                              weights,
                              kPairs ? task.column_terms + plane * kVectors * kLanes : nullptr,
                              static_cast<Int*>(task.products) + plane * kPlaneStep,
                              {reinterpret_cast<const char*>(weights + plane_weights), pace});
    }
  }

  // The inputs point to the ends of rows that are `bytes` long.
  template <int kRows>
  static GRAPHPRESS_INLINE void FindRowTerms(const uint8_t* const* inputs, ptrdiff_t bytes,
                                             uint32_t* terms) {
    Int products[kRows] = {};
    for (ptrdiff_t at = -bytes; at < 0; at += sizeof(Int)) {
      const uint8_t within = (1 << Least(-at / 8, 8)) - 1;
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const Int words = Isa::Load(inputs[row] + at);
        Isa::DotWords(products[row], words,
                      _mm512_maskz_mov_epi64(within, _mm512_srli_epi64(words, 32)));
      }
    }
    SumRowTerms<kRows>(products, terms);
  }

  template <int kRows, bool kPairs>
  static GRAPHPRESS_NOINLINE void Multiply(const WinogradTask& task, const uint8_t* input, int rows,
                                           const Int* weights, const uint32_t* column_terms,
                                           Int* products, Prefetcher ahead) {
    using Tile = TileSteps<int16_t, kRows, kVectors>;
    constexpr int kStepsAtOnce = kPairs ? kStepsPerPair : 1;
    const ptrdiff_t stride = task.input.stride, bytes = task.steps * kStepBytes;
    const int full_tiles = rows - TileCount(rows, kRows) * (kRows - 1);
    for (int tiles = full_tiles; tiles > 0; --tiles, rows -= kRows) {
      const uint8_t* inputs[kRows];
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row, input += stride) inputs[row] = Reread(input + bytes);
      uint32_t row_terms[8];
      if constexpr (kPairs) FindRowTerms<kRows>(inputs, bytes, row_terms);
      Int sums[kRows * kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        Isa::Pin(sums[i] = kPairs ? Isa::Load(column_terms + i % kVectors * kLanes) : Int{});
      }
      const Int* step = weights;
      ptrdiff_t at = -bytes;
      do {
        if constexpr (kPairs) {
          Tile::template AddWithPair<kFetches<kPairs>>(inputs, at, step, ahead, sums);
        } else {
          ahead.Fetch<kFetches<kPairs>>();
          Tile::AddOne(inputs, at, step, sums);
        }
        step += kStepsAtOnce * kVectors;
      } while (at += kStepsAtOnce * kStepBytes);
      const uint32_t* terms = kPairs ? Reread(row_terms) : nullptr;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        if (kPairs) sums[i] = Int(Dwords(sums[i]) - terms[i / kVectors]);
        Isa::Store(products + i / kVectors * kTileStep + i % kVectors, sums[i]);
      }
      products += kRows * kTileStep;
    }
    if constexpr (kRows > 1) {
      if (rows)
        Multiply<kRows - 1, kPairs>(task, input, rows, weights, column_terms, products, ahead);
    }
  }

  template <Curve kCurve>
  static GRAPHPRESS_INLINE void WriteTile(const WinogradTask& task, const WinogradTile& tile,
                                          const Int* products) {
    for (int vector = 0; vector < kVectors; ++vector)
      WriteCodes<kCurve>(task, tile, products + vector, vector * kLanes);
  }

  template <Curve kCurve>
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
    const bool clamps = kCurve == Curve::kNone && ClampsCodes(epilogue);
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
        values[y] = ScaledAndShifted<IsFast(kCurve)>(Isa::ToFloat(Int(line[y] * kInverseOf9)),
                                                     multiplier, offset);
        if (kCurve != Curve::kNone)
          values[y] = CurveChannels<Isa>(epilogue, channel).Result<kCurve>(values[y], 0);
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

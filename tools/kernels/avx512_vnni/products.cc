// A tile keeps its sums in registers over the whole depth, while its weights stream from the
// second-level cache, and then rounds them where they are.

#include "tools/kernels/avx512_vnni/products.h"

#include "tools/kernels/avx512_vnni/curve_tiles.h"
#include "tools/kernels/avx512_vnni/row_products.h"
#include "tools/kernels/avx512_vnni/steps.h"
#include "tools/kernels/simd/gemv.h"
#include "tools/kernels/simd/live_steps.h"

namespace graphpress {
namespace {

using Isa = Dots512;
using Int = Isa::Int;
constexpr int kLanes = 16;
constexpr int kSmallTileRows = 4, kMostBytesForSmallTiles = 256;

enum class Steps { kAll, kLive, kPaired };

struct Product {
  ptrdiff_t WindowBytes() const { return lines * (more_pieces + 1) * line_bytes; }

  const uint8_t* input;
  Offsets inputs;
  int lines;
  ptrdiff_t line_bytes;
  ptrdiff_t input_gap, filter_gap;  // From a line's end to the next, in bytes and in steps.
  const Int* weights;
  PanelOutput output;
  LiveSteps live;
  PairedSteps paired;
  bool has_cold_outputs;
  int more_pieces;  // Of each line, after the first. Each has `line_bytes`.
  ptrdiff_t piece_gap;
  Prefetcher prefetcher;
  WriteTile* write_tile;  // Null unless each tile's sums are stored and written on their own.
  bool fetches_outputs;
  Offsets unfetched;  // The outputs of the next tile.
};

constexpr int LeastTileRows(Steps steps) {
  return steps == Steps::kPaired ? kPairedTileRows - 1 : 1;
}

template <int kVectors>
class Multiplier {
 public:
  static void Run(Product& product, int rows, const Prefetch& prefetch) {
    if constexpr (kVectors > 1) {
      if (product.output.channels <= (kVectors - 1) * kLanes) {
        return Multiplier<kVectors - 1>::Run(product, rows, prefetch);
      }
    }
    if (product.paired.tiles)
      return RunTiles<kPairedTileRows, Steps::kPaired>(product, rows, prefetch);
    // One vector leaves too few sums in a short tile to hide the multiply's latency.
    if constexpr (kVectors > 1) {
      if (product.live.masks)
        return RunTiles<kSparseTileRows, Steps::kLive>(product, rows, prefetch);
    }
    // The multiplies of the next tile can overlap a small tile's rounding.
    if constexpr (kVectors > 2) {
      if (product.WindowBytes() <= kMostBytesForSmallTiles) {
        return RunTiles<kSmallTileRows, Steps::kAll>(product, rows, prefetch);
      }
    }
    RunTiles<kTileRows, Steps::kAll>(product, rows, prefetch);
  }

 private:
  static constexpr int kTileRows = kVectors == 1 ? kMostTileRows : kVnniTileRows;
  using Writer = TileWriter<kVectors>;
  using Curves = CurveTiles<kVectors>;
  template <int kRows>
  using Tile = TileSteps<uint8_t, kRows, kVectors>;

  template <int kRows, Steps kSteps>
  static GRAPHPRESS_INLINE void RunTiles(Product& product, int rows, const Prefetch& prefetch) {
    product.prefetcher = {reinterpret_cast<const char*>(&product), 0};
    if (prefetch.bytes) {
      const float steps = product.WindowBytes() / kStepBytes;
      const float share = kSteps == Steps::kLive     ? product.live.share
                          : kSteps == Steps::kPaired ? 2.0f / kStepsPerPair
                                                     : 1;
      const float taken = TileCount(rows, kRows) * steps * share;
      const float pace = prefetch.bytes / (taken + 1) + 1;
      product.prefetcher = {static_cast<const char*>(prefetch.data), pace < 64 ? int(pace) : 64};
    }
    Writer writer(product.output);
    if (RoundsPlainly(writer.epilogue())) {
      return SumRows<kRows, kSteps>(product, writer, rows, nullptr);
    }
    product.write_tile = Curves::Choose(product.output);
    product.fetches_outputs = writer.epilogue().output.format == ActivationFormat::kFloats &&
                              (!product.write_tile || product.has_cold_outputs);
    product.unfetched = writer.offsets();
    if (product.write_tile) return RunCurveTiles<kRows, kSteps>(product, writer, rows);
    // The last block must have all the shorter tiles, as the live or paired steps assume.
    constexpr int kBlockRows = 24 / kRows * kRows, kSlack = 35 - kBlockRows;
    Int sums[(kBlockRows + kSlack) * kVectors];
    for (int count; rows > 0; rows -= count) {
      count = rows > kBlockRows + kSlack ? kBlockRows : rows;
      SumRows<kRows, kSteps>(product, writer, count, sums);
      writer.WriteStored(count, sums);
    }
  }

  template <int kRows, Steps kSteps>
  static GRAPHPRESS_INLINE void RunCurveTiles(Product& product, Writer& writer, int rows) {
    // The floats of a transformer's products are worth loops of their own.
    if constexpr (kVectors == Isa::kGemmVectors && kSteps != Steps::kLive) {
      const bool are_tall = FullTiles(rows, kRows) >= 0;
      if (are_tall && product.write_tile == Curves::template WriteFloats<Curve::kNone>)
        return SumFloatRows<kRows, kSteps, Curve::kNone>(product, rows);
      if (are_tall && product.write_tile == Curves::template WriteFloats<Curve::kFastGelu>)
        return SumFloatRows<kRows, kSteps, Curve::kFastGelu>(product, rows);
    }
    Int sums[kRows * kVectors];
    SumRows<kRows, kSteps>(product, writer, rows, sums);
  }

  // A tile's floats lie in short pieces, which the CPU would not fetch until they are written.
  static GRAPHPRESS_NOINLINE void FetchOutputs(Product& product, int rows) {
    const float* origin =
        static_cast<float*>(product.output.epilogue.output.data) + product.unfetched.origin;
    for (int row = 0; row < rows; ++row) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        __builtin_prefetch(origin + product.unfetched.list[row] + i * kLanes, 0, 2);
      }
    }
    product.unfetched.Advance(rows);
  }

  template <int kRows>
  static GRAPHPRESS_INLINE void AddAllSteps(const Product& product, const uint8_t* const* inputs,
                                            Prefetcher& ahead, Int* sums) {
    const Int* weights = product.weights;
    ptrdiff_t at = 0;
    for (int lines = product.lines;;
         at += product.input_gap, weights += product.filter_gap * kVectors) {
      for (int more = product.more_pieces;; at += product.piece_gap) {
        const ptrdiff_t end = at + product.line_bytes;
        do {
          ahead.Fetch();
          Tile<kRows>::AddOne(inputs, at, weights, sums);
          weights += kVectors;
        } while ((at += kStepBytes) != end);
        if (!more--) break;
      }
      if (!--lines) break;
    }
  }

  template <int kRows>
  static GRAPHPRESS_INLINE void AddLiveSteps(Product& product, const uint8_t* const* inputs,
                                             Prefetcher& ahead, Int* sums) {
    ForEachLiveStep<Isa, kRows, kVectors>(
        product.live.masks, inputs, product.weights,
        [&](const uint8_t* const* starts, size_t at, const Int* weights) GRAPHPRESS_INLINE_LAMBDA {
          ahead.Fetch();
          Tile<kRows>::AddOne(starts, at, weights, sums);
        });
  }

  template <int kRows>
  static GRAPHPRESS_INLINE void AddPairedSteps(Product& product, const uint8_t* const* inputs,
                                               Prefetcher& ahead, Int* sums) {
    const PairedTile& tile = *product.paired.tiles++;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      const Int column = Isa::AddInts(sums[i], Isa::Load(product.paired.column_terms + i * kLanes));
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row) {
        Isa::Pin(sums[row * kVectors + i] =
                     Isa::AddInts(column, Isa::SplatInt(tile.row_terms[row])));
      }
    }
    const Int* weights = product.weights;
    ptrdiff_t at = 0;
    do {
      Tile<kRows>::AddWithPair(inputs, at, weights, ahead, sums);
      weights += kStepsPerPair * kVectors;
    } while ((at += kStepsPerPair * kStepBytes) < product.line_bytes);
    for (const ExcessStep *excess = tile.excess, *end = excess + tile.excess_count; excess != end;
         ++excess) {
      Int signed_weights[kVectors];
      const uint8_t* codes[kRows];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        signed_weights[i] =
            product.weights[excess->step * kVectors + i] ^ Isa::SplatInt(excess->sign);
      }
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row)
        codes[row] = reinterpret_cast<const uint8_t*>(excess->codes + row);
      Tile<kRows>::AddOne(codes, 0, signed_weights, sums);
    }
  }

  template <int kRows, Steps kSteps>
  static GRAPHPRESS_INLINE void SumTile(Product& product, Int* sums) {
    const uint8_t *inputs[kRows], *origin = product.input + product.inputs.origin;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows; ++i) inputs[i] = Reread(origin + product.inputs.list[i]);
    product.inputs.Advance(kRows);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = Isa::Load(product.output.epilogue.initial_sums + i % kVectors * kLanes);
    }
    Prefetcher ahead = product.prefetcher;
    if constexpr (kSteps == Steps::kAll) AddAllSteps<kRows>(product, inputs, ahead, sums);
    if constexpr (kSteps == Steps::kLive) AddLiveSteps<kRows>(product, inputs, ahead, sums);
    if constexpr (kSteps == Steps::kPaired) AddPairedSteps<kRows>(product, inputs, ahead, sums);
    product.prefetcher.next = ahead.next;
  }

  // Rows are shared evenly among tiles, since a very short one would wait for its weights.
  static int FullTiles(int rows, int tile_rows) {
    return rows - TileCount(rows, tile_rows) * (tile_rows - 1);
  }

  // The sums go to `stored`, or if that is null, their codes to the output.
  template <int kRows, Steps kSteps>
  static GRAPHPRESS_NOINLINE void SumRows(Product& product, Writer& writer, int rows, Int* stored) {
    for (int tiles = FullTiles(rows, kRows); tiles > 0; --tiles, rows -= kRows) {
      if (product.fetches_outputs) FetchOutputs(product, kRows);
      Int sums[kRows * kVectors];
      SumTile<kRows, kSteps>(product, sums);
      if (__builtin_expect(!!stored, 0)) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i) Isa::Store(stored + i, sums[i]);
        if (product.write_tile) {
          product.write_tile(product.output, stored, kRows);
        } else {
          stored += kRows * kVectors;
        }
        continue;
      }
      writer.template Round<kRows>(sums);
    }
    if constexpr (kRows > LeastTileRows(kSteps)) {
      if (rows) SumRows<kRows - 1, kSteps>(product, writer, rows, stored);
    }
  }

  // As a further branch of SumRows, this would make the compiler spill the sums. It takes only rows
  // that divide into tiles of two heights.
  template <int kRows, Steps kSteps, Curve kCurve, bool kIsShorter = false>
  static GRAPHPRESS_NOINLINE void SumFloatRows(Product& product, int rows) {
    for (int tiles = FullTiles(rows, kRows); tiles > 0; --tiles, rows -= kRows) {
      if (product.fetches_outputs) FetchOutputs(product, kRows);
      Int sums[kRows * kVectors];
      SumTile<kRows, kSteps>(product, sums);
      Curves::template WriteHeldFloats<kCurve, kRows>(product.output, sums);
    }
    if constexpr (!kIsShorter) {
      if (rows) SumFloatRows<kRows - 1, kSteps, kCurve, true>(product, rows);
    }
  }
};

}  // namespace

inline namespace GRAPHPRESS_BUILD {

void VnniGemm(const GemmTask& task) {
  if (VnniRowProduct(task)) return;
  const Panel& panel = task.panel;
  ptrdiff_t lists[2][kMostTileRows];
  Product product = {task.input.data,
                     Offsets::Spaced(task.input.stride, lists[0]),
                     1,
                     ptrdiff_t{panel.steps} * kStepBytes,
                     0,
                     0,
                     reinterpret_cast<const Int*>(panel.weights),
                     {task.epilogue, panel.channels, Offsets::Spaced(task.output_stride, lists[1]),
                      task.row_scales},
                     task.live,
                     task.paired,
                     task.has_cold_outputs};
  const ptrdiff_t bytes =
      ptrdiff_t{panel.steps} * ((panel.channels + kLanes - 1) / kLanes) * sizeof(Int);
  Multiplier<Isa::kGemmVectors>::Run(product, task.input.count,
                                     {panel.weights + bytes, task.prefetches ? bytes : 0});
}

void VnniGemv(const GemmTask& task) {
  const bool is_full = task.panel.channels == Isa::kGemmVectors * kLanes;
  if (is_full && task.row_scales && !task.epilogue.addends) return MultiplyRow<Isa, 1, false>(task);
  VnniGemm(task);
}

void VnniDirect(const DirectTask& task) {
  const Windows& windows = task.windows;
  const ptrdiff_t line_bytes = ptrdiff_t{windows.line_steps} * kStepBytes;
  Product product = {windows.input,
                     Offsets::Listed(windows.offsets),
                     windows.lines,
                     line_bytes,
                     windows.input_pitch - (windows.pieces - 1) * windows.piece_pitch - line_bytes,
                     windows.filter_pitch - windows.pieces * windows.line_steps,
                     reinterpret_cast<const Int*>(task.weights),
                     {task.epilogue, task.channels, Offsets::Listed(task.output_offsets)},
                     task.live};
  product.more_pieces = windows.pieces - 1, product.piece_gap = windows.piece_pitch - line_bytes;
  Multiplier<Isa::kGemmVectors>::Run(product, windows.count, task.prefetch);
}

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

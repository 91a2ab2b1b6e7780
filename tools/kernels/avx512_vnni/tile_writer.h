// Turns the sums of a product's tiles into results, in registers where it can.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_TILE_WRITER_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_TILE_WRITER_H_

#include "tools/kernels/avx512_vnni/dots.h"
#include "tools/kernels/simd/epilogue.h"

namespace graphpress {
namespace {

constexpr int kMostTileRows = 8;

// Where the rows of a tile start. For rows with a list of offsets, each tile advances in the list.
// Evenly spaced rows reuse one tile's offsets and advance the origin, so one loop serves both.
struct Offsets {
  static Offsets Listed(const ptrdiff_t* list) { return {list, 1, 0, 0}; }
  static Offsets Spaced(ptrdiff_t stride, ptrdiff_t* list) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kMostTileRows; ++i) list[i] = i * stride;
    return {list, 0, 0, stride};
  }

  GRAPHPRESS_INLINE void Advance(int rows) { list += rows * list_step, origin += rows * stride; }

  const ptrdiff_t* list;
  ptrdiff_t list_step, origin, stride;
};

// The results of one panel.
struct PanelOutput {
  Epilogue epilogue;
  int channels;
  Offsets offsets;
  const float* row_scales;
};

// Each call takes the rows that follow the last call's.
template <int kVectors>
class TileWriter {
  using Isa = Dots512;
  using Int = Isa::Int;
  using Float = Isa::Float;

 public:
  explicit TileWriter(const PanelOutput& output)
      : output_(output),
        mask_(~uint64_t{0} >> (64 - output.channels)),
        clamps_(ClampsCodes(output.epilogue)) {}

  const Epilogue& epilogue() const { return output_.epilogue; }
  const Offsets& offsets() const { return output_.offsets; }

  // For an epilogue that rounds plainly.
  template <int kRows>
  GRAPHPRESS_INLINE void Round(Int* sums) {
    if (output_.epilogue.residual) {
      Reread(this)->template WriteCodes<kRows, true, true>(sums);
    } else if (clamps_) {
      Reread(this)->template WriteCodes<kRows, false, true>(sums);
    } else {
      Reread(this)->template WriteCodes<kRows, false, false>(sums);
    }
    output_.offsets.Advance(kRows);
  }

  // The shared epilogue takes rows that are evenly spaced.
  void WriteStored(int rows, Int* sums) {
    Offsets& offsets = output_.offsets;
    for (int count; rows > 0; rows -= count, sums += count * kVectors) {
      const ptrdiff_t first = offsets.list[0], stride = rows > 1 ? offsets.list[1] - first : 0;
      count = offsets.list_step ? 1 : rows;
      while (count < rows && offsets.list[count] == first + count * stride) ++count;
      EpilogueWriter<Isa, kVectors>::Run(
          sums, count, output_.epilogue,
          {0, output_.channels, offsets.origin + first, stride, output_.row_scales});
      offsets.Advance(count);
      if (output_.row_scales) output_.row_scales += count;
    }
  }

 private:
  static constexpr int kLanes = 16;
  static constexpr int kRowsPerVector = 4 / kVectors;  // Rows in one vector of codes.

  // This has no branches, because the compiler would spill the tile's registers around them.
  template <int kRows, bool kHasResidual, bool kClamps>
  GRAPHPRESS_INLINE void WriteCodes(Int* sums) const {
    const Epilogue& epilogue = output_.epilogue;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      Int multiplier = Isa::Load(epilogue.multipliers + i * kLanes);
      Int offset = Isa::Load(epilogue.offsets + i * kLanes);
      Isa::Pin(multiplier), Isa::Pin(offset);
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row) {
        Int& sum = sums[row * kVectors + i];
        sum = Int(Isa::ToFloat(sum) * Float(multiplier) + Float(offset));
        Isa::Pin(sum);
      }
    }
    const uint64_t mask = mask_;
    const ptrdiff_t* list = output_.offsets.list;
    uint8_t* output = static_cast<uint8_t*>(epilogue.output.data) + output_.offsets.origin;
    const uint8_t* residual = kHasResidual ? epilogue.residual + output_.offsets.origin : nullptr;
    const float residual_multiplier = epilogue.residual_multiplier;
    const Int low = Isa::SplatCode(epilogue.low_code), high = Isa::SplatCode(epilogue.high_code);
    GRAPHPRESS_UNROLL
    for (int first = 0; first < kRows; first += kRowsPerVector) {
      const int rows = Least(kRows - first, kRowsPerVector);
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int index = first * kVectors + Least(i, rows * kVectors - 1);
        values[i] = Float(sums[index]);
        if (!kHasResidual) continue;
        const uint8_t* codes = residual + list[index / kVectors] + index % kVectors * kLanes;
        values[i] += Isa::ToFloat(Isa::LoadWidened(codes)) * residual_multiplier;
      }
      Int codes = RoundAndPack<Isa>(values);
      if (kClamps) codes = Isa::MinCodes(Isa::MaxCodes(codes, low), high);
      GRAPHPRESS_UNROLL
      for (int row = 0; row < rows; ++row) {
        Isa::StorePart<64 / kRowsPerVector>(output + list[first + row], codes, row, mask);
      }
    }
  }

  PanelOutput output_;
  uint64_t mask_;
  bool clamps_;
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_TILE_WRITER_H_

// Applies a nonlinearity or row scales to the sums of one tile.
//
// The shared epilogue takes many tiles at once, and then waits for its stores. Those of one tile
// complete while the next is multiplied.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_CURVE_TILES_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_CURVE_TILES_H_

#include "tools/kernels/avx512_vnni/tile_writer.h"

namespace graphpress {
namespace {

// It takes [rows][vectors] sums, and moves the output on to the next tile.
using WriteTile = void(PanelOutput& output, const Dots512::Int* sums, int rows);

template <int kVectors>
class CurveTiles {
  using Isa = Dots512;
  using Int = Isa::Int;
  using Float = Isa::Float;

 public:
  // Null for the rarer epilogues, which are left to the shared one to keep the library small.
  static WriteTile* Choose(const PanelOutput& output) {
    const Epilogue& epilogue = output.epilogue;
    if (epilogue.output.format == ActivationFormat::kCodes)
      return output.row_scales ? nullptr : ChooseForCodes(epilogue);
    if (!output.row_scales || !epilogue.nonlinearity.gains || epilogue.residual) return nullptr;
    switch (epilogue.nonlinearity.curve) {
      case Curve::kNone:
        return IsUnbounded(epilogue.output) ? WriteFloats<Curve::kNone>
                                            : WriteFloats<Curve::kNone, true>;
      case Curve::kSwish:
        return WriteFloats<Curve::kSwish>;
      case Curve::kFastGelu:
        return WriteFloats<Curve::kFastGelu>;
      case Curve::kFastSwish:
        return WriteFloats<Curve::kFastSwish>;
      case Curve::kHardSwish:
        return WriteFloats<Curve::kHardSwish>;
      default:
        return nullptr;
    }
  }

  // No curve comes with a clamp.
  template <Curve kCurve, bool kClamps = false>
  static void WriteFloats(PanelOutput& output, const Int* sums, int count) {
    const FloatRows rows(output);
    const bool adds = kCurve == Curve::kNone && output.epilogue.addends;
    for (int row = 0; row < count; ++row) rows.template Write<kCurve, kClamps>(sums, row, adds);
    output.offsets.Advance(count), output.row_scales += count;
  }

  // The same, for sums in registers.
  template <Curve kCurve, int kRows>
  static GRAPHPRESS_INLINE void WriteHeldFloats(PanelOutput& output, const Int* sums) {
    const auto write = [&](bool adds) GRAPHPRESS_INLINE_LAMBDA {
      const FloatRows rows(*Reread(&output));
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row) rows.template Write<kCurve>(sums, row, adds);
    };
    kCurve == Curve::kNone&& output.epilogue.addends ? write(true) : write(false);
    output.offsets.Advance(kRows), output.row_scales += kRows;
  }

 private:
  static constexpr int kLanes = 16;

  static WriteTile* ChooseForCodes(const Epilogue& epilogue) {
    switch (CurveToCodes(epilogue)) {
      case Curve::kPrelu:
        return WriteCodes<Curve::kPrelu>;
      case Curve::kFastGelu:
        return WriteCodes<Curve::kFastGelu>;
      case Curve::kFastSwish:
        return WriteCodes<Curve::kFastSwish>;
      case Curve::kHardSwish:
        return WriteCodes<Curve::kHardSwish>;
      default:
        return nullptr;
    }
  }

  // The stores could change a PanelOutput, for all that the compiler knows. This copy they cannot.
  class FloatRows {
   public:
    explicit GRAPHPRESS_INLINE FloatRows(const PanelOutput& output)
        : channels_(output.epilogue, 0),
          offsets_(output.offsets),
          results_(static_cast<float*>(output.epilogue.output.data)),
          addends_(output.epilogue.addends),
          scales_(output.row_scales),
          low_(output.epilogue.output.low),
          high_(output.epilogue.output.high),
          last_bytes_(~uint64_t{0} >> (kVectors * kLanes - output.channels) * sizeof(float)) {}

    template <Curve kCurve, bool kClamps = false>
    GRAPHPRESS_INLINE void Write(const Int* sums, int row, bool adds) const {
      const ptrdiff_t first = offsets_.origin + offsets_.list[row];
      Float values[kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const Float sum = Isa::ToFloat(sums[row * kVectors + i]) * scales_[row];
        values[i] = channels_.template Real<kCurve>(sum, i * kLanes);
      }
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        values[i] = channels_.template Result<kCurve>(values[i], i * kLanes);
        if (kClamps) values[i] = AtLeast(AtMost(values[i], high_), low_);
        if (adds) values[i] += Load(addends_ + first, i);
      }
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        Store(results_ + first, i, values[i]);
      }
    }

   private:
    GRAPHPRESS_INLINE Float Load(const float* row, int vector) const {
      if (vector + 1 < kVectors) return Isa::LoadFloats(row + vector * kLanes);
      return Float(_mm512_mask_loadu_epi8(Int{}, last_bytes_, row + vector * kLanes));
    }
    GRAPHPRESS_INLINE void Store(float* row, int vector, Float values) const {
      if (vector + 1 < kVectors) return Isa::StoreUnaligned(row + vector * kLanes, Int(values));
      _mm512_mask_storeu_epi8(row + vector * kLanes, last_bytes_, Int(values));
    }

    CurveChannels<Isa> channels_;
    Offsets offsets_;
    float* results_;
    const float *addends_, *scales_;
    float low_, high_;
    uint64_t last_bytes_;  // Of the last vector.
  };

  template <Curve kCurve>
  static void WriteCodes(PanelOutput& output, const Int* sums, int rows) {
    constexpr int kRowsAtOnce = 4 / kVectors;  // Four vectors make one of codes.
    const CurveChannels<Isa> channels(output.epilogue, 0);
    uint8_t* origin = static_cast<uint8_t*>(output.epilogue.output.data) + output.offsets.origin;
    const ptrdiff_t* list = output.offsets.list;
    const uint64_t mask = ~uint64_t{0} >> (64 - output.channels);
    for (int first = 0; first < rows; first += kRowsAtOnce) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const int index = Least(i, kRowsAtOnce * kVectors - 1), vector = index % kVectors;
        const int row = index < kVectors ? first : Least(first + index / kVectors, rows - 1);
        const Float sum = Isa::ToFloat(sums[row * kVectors + vector]);
        values[i] = channels.template Result<kCurve>(
            channels.template Real<kCurve>(sum, vector * kLanes), vector * kLanes);
      }
      const Int codes = RoundAndPack<Isa>(values);
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRowsAtOnce; ++row) {
        if (first + row == rows) break;
        Isa::StorePart<64 / kRowsAtOnce>(origin + list[first + row], codes, row, mask);
      }
    }
    output.offsets.Advance(rows);
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_CURVE_TILES_H_

// ARMv8.6's smmla, which multiplies a chunk of two rows by a chunk of two channels.

#include "tools/kernels/arm/dots.h"

namespace graphpress {
namespace {

template <int kVector>
GRAPHPRESS_INLINE void LoadTwo(NeonVectors::Int* two, const void* from) {
  NeonVectors::Int first, second;
  asm volatile("ldp %q0, %q1, [%2, %3]"
               : "=w"(first), "=w"(second)
               : "r"(from), "i"(kVector * sizeof *two));
  two[0] = first, two[1] = second;
}

// A vector of sums holds two channels of one row, then the same two of the next row.
template <int kRows, int kVectors>
struct Smmla : RowPairs<kRows, kVectors> {
  using Int = NeonVectors::Int;
  static constexpr int kPairs = (kRows + 1) / 2;

  static GRAPHPRESS_INLINE void Start(const int32_t* initial_sums, Int* sums) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kPairs * kVectors; ++i) {
      const Int four = vld1q_s32(initial_sums + i % kVectors * 4);
      sums[2 * i] = LowHalves(four, four), sums[2 * i + 1] = HighHalves(four, four);
    }
  }

  static GRAPHPRESS_INLINE void Sum(const uint8_t* input, const int8_t* weights, int chunks,
                                    Int* sums) {
    if constexpr (kRows == kDotRows && kVectors == 4) {
      SumFullTile(input, weights, chunks, sums);
    } else {
      AddChunks<Smmla>(input, 0, weights, chunks, sums);
    }
  }

  // This loop has half as many multiplies for each load as sdot's, so single loads would use too
  // many issue slots. It loads weights in pairs, each once the pair that it replaces has been used.
  static GRAPHPRESS_INLINE void SumFullTile(const uint8_t* input, const int8_t* weights, int chunks,
                                            Int* sums) {
    Int inputs[3], held[4];
    LoadTwo<0>(held, weights), LoadTwo<0>(inputs, input), LoadTwo<2>(held + 2, weights);
    inputs[2] = NeonVectors::Load(input + 2 * sizeof(Int));
    do {
      Repeat<24>([&](auto n) GRAPHPRESS_INLINE_LAMBDA {
        constexpr int kInput = n / 2 % 3, kWeight = n / 6 * 2 + n % 2;
        Add<kInput, kWeight>(sums, inputs[kInput], held[kWeight % 4]);
        if (n == 5) LoadTwo<4>(held, weights);
        if (n == 12) LoadTwo<6>(held + 2, weights);
        if (n == 17) LoadTwo<8>(held, weights);
        if (n == 22) LoadTwo<3>(inputs, input);
      });
      LoadTwo<10>(held + 2, weights);
      inputs[2] = LoadInOrder(inputs[2], input, 5 * sizeof(Int));
      input += 3 * sizeof(Int), weights += 8 * sizeof(Int);
    } while (--chunks);
  }

  template <int kInput, int kWeight>
  static GRAPHPRESS_INLINE void Add(Int* sums, Int input, Int weights) {
    sums += 2 * kInput * kVectors + kWeight;
    Int copy = *sums;
    asm volatile("smmla %0.4s, %1.16b, %2.16b" : "+w"(copy) : "w"(input), "w"(weights));
    *sums = copy;
  }

  static GRAPHPRESS_INLINE void Store(const Int* sums, Int* to) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int row = i / kVectors;
      const Int* two = sums + 2 * (row / 2 * kVectors + i % kVectors);
      to[i] = row % 2 ? HighHalves(two[0], two[1]) : LowHalves(two[0], two[1]);
    }
  }
};

struct I8mm : Dots<Smmla> {
  static constexpr int kLaneDepth = 8;
  static constexpr Rates kRates = {54, 0, 3};
};

}  // namespace

const Kernels kI8mmKernels = ArmKernelTable<I8mm>("i8mm");

}  // namespace graphpress

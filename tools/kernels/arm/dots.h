// What dotprod and i8mm share. Their packed rows are [chunks][6 rows][kChunkBytes], so one vector
// holds a chunk of two rows.

#ifndef GRAPHPRESS_TOOLS_KERNELS_ARM_DOTS_H_
#define GRAPHPRESS_TOOLS_KERNELS_ARM_DOTS_H_

#include "tools/kernels/arm/gemm.h"

namespace graphpress {
namespace {

constexpr int kDotRows = 6;

// Clang would make two instructions of the intrinsic.
GRAPHPRESS_INLINE NeonVectors::Int LowHalves(NeonVectors::Int a, NeonVectors::Int b) {
  asm("zip1 %0.2d, %1.2d, %2.2d" : "=w"(a) : "w"(a), "w"(b));
  return a;
}
GRAPHPRESS_INLINE NeonVectors::Int HighHalves(NeonVectors::Int a, NeonVectors::Int b) {
  return NeonVectors::Int(vzip2q_s64(int64x2_t(a), int64x2_t(b)));
}

// The shared part of a Product. A derived class adds the multiply and the order of the sums.
template <int kRows, int kVectors>
struct RowPairs {
  using Int = NeonVectors::Int;
  using Input = Int;
  using Weight = Int;
  static constexpr int kInputs = (kRows + 1) / 2, kWeights = 2 * kVectors, kHeld = kVectors;

  template <int kInput>
  static GRAPHPRESS_INLINE void LoadInput(Input& input, const uint8_t*& from, ptrdiff_t) {
    input = LoadInOrder(input, from, kInput * sizeof input);
    if (kInput == kInputs - 1) from += kDotRows * kChunkBytes;
  }
};

struct SdotLanes {
  using Lanes = NeonVectors::Int;
  static constexpr int kPerLane = 4, kCodeOffset = NeonVectors::kCodeOffset;
  static constexpr bool kRounds = true;

  static GRAPHPRESS_INLINE Lanes Broadcast(const float* from) { return Lanes(vld1q_dup_f32(from)); }
  static GRAPHPRESS_INLINE void Add(Lanes& sums, Lanes a, Lanes b) {
    sums = vdotq_s32(sums, int8x16_t(a), int8x16_t(b));
  }
};

struct SdotGroups {
  using Int = NeonVectors::Int;
  static constexpr bool kFlipsBytes = false, kPairsPanels = false;
  template <int>
  static constexpr int kRows = 8;

  template <int>
  static GRAPHPRESS_INLINE void Add(Int& sums, const Int* weights, const uint8_t* codes) {
    const int8x16_t steps = int8x16_t(NeonVectors::Load(codes));
    sums = vdotq_laneq_s32(sums, int8x16_t(weights[0]), steps, 0);
    sums = vdotq_laneq_s32(sums, int8x16_t(weights[1]), steps, 1);
    sums = vdotq_laneq_s32(sums, int8x16_t(weights[2]), steps, 2);
    sums = vdotq_laneq_s32(sums, int8x16_t(weights[3]), steps, 3);
  }
};

// A Product here also has Start(initial_sums, sums), Sum(input, weights, chunks, sums) and
// Store(sums, to).
template <template <int kRows, int kVectors> class Product>
struct Dots : NeonVectors {
  template <typename>
  using AttentionProduct = SdotLanes;
  using GroupProduct = SdotGroups;
  using ByteProduct = DotProduct<Int, SdotLanes::Add, 0>;
  static constexpr int kGemmRows = kDotRows, kTapsPerLane = 4;

  static GRAPHPRESS_INLINE void Interleave(const Int* codes, uint8_t* packed) {
    Int* to = reinterpret_cast<Int*>(packed);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kDotRows / 2; ++i) {
      to[i] = LowHalves(codes[2 * i], codes[2 * i + 1]);
      to[i + kDotRows / 2] = HighHalves(codes[2 * i], codes[2 * i + 1]);
    }
  }

  // The last tile is the shortest that holds the rest, and may sum one row too many.
  template <int kVectors, int kRows = kDotRows>
  static GRAPHPRESS_NOINLINE void SumRows(const Rows& input, const Panel& panel,
                                          const int32_t* initial_sums, Int* results) {
    constexpr int kShorter = kRows > 2 ? kRows - 2 : kRows - 1;
    using Tile = Product<kRows, kVectors>;
    const int chunks = ChunksOf(panel.steps);
    const int8_t* weights = panel.weights;
    Rows rest = input;
    for (; rest.count > kShorter; rest.count -= kRows) {
      Int sums[2 * Tile::kInputs * kVectors];
      Tile::Start(Reread(initial_sums), sums);
      Tile::Sum(rest.data, weights, chunks, sums);
      Tile::Store(sums, results);
      rest.data += kRows * rest.stride, results += kRows * kVectors;
    }
    if constexpr (kShorter > 0) {
      if (rest.count <= 0) return;
      SumRows<kVectors, kShorter>({rest.data, rest.stride, rest.count}, panel, initial_sums,
                                  results);
    }
  }

  // The taps past `count` have zero weights, and may be anything.
  static GRAPHPRESS_INLINE int8x16x2_t LoadTaps(const uint8_t* input, const ptrdiff_t* offsets,
                                                int count) {
    const auto pair = [&](int first) GRAPHPRESS_INLINE_LAMBDA {
      const auto tap = [&](int i) { return vld1q_u8(input + offsets[Least(i, count - 1)]); };
      return uint16x8_t(vzip1q_u8(tap(first), tap(first + 1)) ^ vdupq_n_u8(kCodeOffset));
    };
    const uint16x8_t early = pair(0), late = count > 2 ? pair(2) : early;
    return {{int8x16_t(vzip1q_u16(early, late)), int8x16_t(vzip2q_u16(early, late))}};
  }

  static GRAPHPRESS_INLINE void AddTaps(Int* sums, const int8x16x2_t& taps, const Int* weights) {
    sums[0] = vdotq_s32(sums[0], taps.val[0], int8x16_t(weights[0]));
    sums[1] = vdotq_s32(sums[1], taps.val[1], int8x16_t(weights[1]));
  }

  static int64_t RunAtPeak(int rounds) {
    using Tile = Product<kDotRows, kGemmVectors>;
    Int sums[kDotRows * kGemmVectors] = {};
    const Int ones = SplatCode(1);
    for (int round = 0; round < rounds; ++round) {
      Repeat<Tile::kWeights>([&](auto j) GRAPHPRESS_INLINE_LAMBDA {
        Repeat<Tile::kInputs>([&](auto i) GRAPHPRESS_INLINE_LAMBDA {
          Tile::template Add<i, decltype(j){}>(sums, ones, ones);
        });
      });
    }
    return int64_t{rounds} * kDotRows * kGemmVectors * 4 * kChunkBytes;
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_ARM_DOTS_H_

// Grouped products. The weights are read where the file has them, and unpacked in registers.
//
// A `Product` is one way to multiply four steps. It has kFlipsBytes, which is true if it takes
// 8-bit weights as unsigned, like the narrower ones; kPairsPanels, which is true if two panels
// should share each load of codes; kRows<bits>; and Add<bits>(sums, weights, codes).

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_GROUPS_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_GROUPS_H_

#include "tools/kernels/simd/epilogue.h"
#include "tools/kernels/simd/turning.h"

namespace graphpress {

constexpr int kStepsPerChunk = 4;

template <typename Element, int kLanes>
struct VectorOf {
  typedef Element Type __attribute__((vector_size(kLanes * sizeof(Element))));
};

template <typename Isa>
class GroupRounder {
 public:
  static void Run(const GroupRoundingTask& task) {
    RoundedGroup* group = task.groups;
    for (int first = 0; first < task.length; first += kGroupInputs, group += task.group_stride) {
      Float values[kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const int at = first + i * kLanes, count = task.length - at;
        const Float input = count > 0 ? Square<Float>::LoadUpTo(task.input + at, count) : Float{};
        values[i] = RotateLanes<1>(
            input * Isa::LoadFloats(task.multipliers + at) + Isa::LoadFloats(task.offsets + at),
            kEachLane);
      }
      GRAPHPRESS_UNROLL
      for (int stage = 0; stage < __builtin_ctz(kVectors); ++stage) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          if (i >> stage & 1) continue;
          const Float a = values[i], b = values[i | 1 << stage];
          values[i] = a + b, values[i | 1 << stage] = a - b;
        }
      }
      Round(values, task.weight_bits, *group);
    }
  }

 private:
  using Int = typename Isa::Int;
  using Float = typename Isa::Float;
  using Signed = typename VectorOf<int32_t, sizeof(Int) / 4>::Type;
  static constexpr int kLanes = sizeof(Int) / 4, kVectors = kGroupInputs / kLanes;
  static constexpr std::make_integer_sequence<int, kLanes> kEachLane = {};

  template <int kDistance, int... kLane>
  static GRAPHPRESS_INLINE Float RotateLanes(Float v, std::integer_sequence<int, kLane...> lanes) {
    constexpr Signed kSigns = {(kLane & kDistance ? INT32_MIN : 0)...};
    v = __builtin_shufflevector(v, v, (kLane ^ kDistance)...) + Float(Signed(v) ^ kSigns);
    if constexpr (2 * kDistance < kLanes) v = RotateLanes<2 * kDistance>(v, lanes);
    return v;
  }

  template <int kDistance = kLanes / 2, typename Join, int... kLane>
  static GRAPHPRESS_INLINE int32_t Reduce(Signed v, Join join,
                                          std::integer_sequence<int, kLane...> lanes) {
    v = join(v, __builtin_shufflevector(v, v, (kLane ^ kDistance)...));
    if constexpr (kDistance > 1) return Reduce<kDistance / 2>(v, join, lanes);
    return v[0];
  }

  // As integers, magnitudes keep their order, and infinity and NaN are the largest.
  static GRAPHPRESS_INLINE void Round(const Float* values, int weight_bits, RoundedGroup& group) {
    const auto larger = [](Signed a, Signed b) { return a > b ? a : b; };
    Signed magnitudes = {};
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i)
      magnitudes = larger(Signed(values[i]) & INT32_MAX, magnitudes);
    const int32_t bits = Reduce(magnitudes, larger, kEachLane);
    if (bits >= 0x7f800000) return void(group = {{}, __builtin_nanf(""), 0});
    float largest;
    memcpy(&largest, &bits, sizeof largest);
    const float factor = 1 / (group.scale = AtLeast(largest / 127, kLeastGroupScale));
    Signed sums = {};
    GRAPHPRESS_UNROLL
    for (int first = 0; first < kVectors; first += 4) {
      Int unsigned_codes[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const Signed codes = Signed(Isa::Round(values[first + i] * factor));
        sums += codes, unsigned_codes[i] = Int(codes + 128);
      }
      Isa::StoreUnaligned(group.codes + first * kLanes,
                          Isa::PackCodes(unsigned_codes) ^ Isa::SplatCode(128));
    }
    const int32_t sum = Reduce(sums, [](Signed a, Signed b) { return a + b; }, kEachLane);
    group.start = -sum * (1 << (weight_bits - 1));
  }
};

template <typename Isa, int kBits>
class GroupMultiplier {
 public:
  static void Run(const GroupProductTask& task) {
    memset(task.totals, 0, sizeof(float) * task.rows * task.panels * kBlockChannels);
    task.rows <= kMostRows ? RunFewRows(task) : RunManyRows(task);
  }

 private:
  using Int = typename Isa::Int;
  using Float = typename Isa::Float;
  using Product = typename Isa::GroupProduct;
  using Bits = typename Isa::Dwords;
  using Halves = typename VectorOf<uint16_t, sizeof(Int) / 4>::Type;
  static constexpr int kLanes = sizeof(Int) / 4, kSteps = kGroupInputs / kStepBytes;
  static constexpr int kBlockBytes = kBits * kBlockBytesPerBit;
  static constexpr int kMostRows = Product::template kRows<kBits>;
  static constexpr bool kPairsPanels = Product::kPairsPanels;
  // A tile of several rows by two panels needs 32 registers.
  static constexpr int kTilePanels = kPairsPanels && sizeof(Int) == 64 ? 2 : 1;
  // Unpacking leaves gaps between loads, in which the CPU would not fetch ahead by itself.
  static constexpr int kBytesAhead = kPairsPanels ? 3072 : 512, kScalesAhead = 128;

  // They are bound by memory, which delivers several streams of weights sooner than one.
  static void RunFewRows(const GroupProductTask& task) {
    if constexpr (kPairsPanels) {
      if (task.rows == 1) return RunRowByPairs(task);
    }
    constexpr int kStreams = 3;
    const int length = (task.panels + kStreams - 1) / kStreams;
    for (int first = 0; first < length; ++first) {
      for (int group = 0; group < task.groups; ++group) {
        for (int panel = first; panel < task.panels; panel += length) {
          task.rows == 1 ? AddBlock<1>(task, panel, group, 0) : AddRest(task, panel, group, 0);
        }
      }
    }
  }

  static void RunRowByPairs(const GroupProductTask& task) {
    const int half = task.panels / 2;
    for (int panel = 0; panel < half; ++panel) {
      for (int group = 0; group < task.groups; ++group) AddBlock<1, 2>(task, panel, group, 0, half);
    }
    for (int group = 0; task.panels % 2 && group < task.groups; ++group) {
      AddBlock<1>(task, task.panels - 1, group, 0);
    }
  }

  template <int kPanels = kTilePanels>
  static void RunManyRows(const GroupProductTask& task, int panel = 0) {
    const int whole = task.rows - task.rows % kMostRows;
    for (; panel + kPanels <= task.panels; panel += kPanels) {
      for (int row = 0; row < whole; row += kMostRows) {
        for (int group = 0; group < task.groups; ++group) {
          AddBlock<kMostRows, kPanels>(task, panel, group, row);
        }
      }
      for (int i = 0; whole < task.rows && i < kPanels; ++i) {
        for (int group = 0; group < task.groups; ++group) AddRest(task, panel + i, group, whole);
      }
    }
    if constexpr (kPanels > 1) RunManyRows<1>(task, panel);
  }

  // Takes the rows from `row` on, of which there are at most kMostRows.
  template <int kRows = kMostRows>
  static GRAPHPRESS_INLINE void AddRest(const GroupProductTask& task, int panel, int group,
                                        int row) {
    if (task.rows - row >= kRows) AddBlock<kRows>(task, panel, group, row), row += kRows;
    if constexpr (kRows > 1) AddRest<kRows / 2>(task, panel, group, row);
  }

  // Moves kWidth bits of each byte from `from` up to bit kTo, and clears the others.
  template <int kWidth, int kTo>
  static GRAPHPRESS_INLINE Bits Field(const uint8_t* plane, int step) {
    const Bits bytes = Bits(Isa::Load(plane + step * kWidth / 8 * kBlockLineBytes));
    const int from = step * kWidth % 8;
    return (from > kTo ? bytes >> (from - kTo) : bytes << (kTo - from)) &
           (((1u << kWidth) - 1) << kTo) * 0x01010101u;
  }

  static GRAPHPRESS_INLINE Int Unpack(const uint8_t* lines, int step) {
    if constexpr (kBits == 8) {
      return Int(Field<8, 0>(lines, step) ^ (Product::kFlipsBytes ? 0x80808080u : 0));
    } else if constexpr (kBits == 4) {
      return Int(Field<4, 0>(lines, step));
    } else {
      return Int(Field<4, 0>(lines, step) |
                 Field<kBits - 4, 4>(lines + kSteps / 2 * kBlockLineBytes, step));
    }
  }

  // Adds one group of kPanels panels, which are `panel_step` apart.
  template <int kRows, int kPanels = 1>
  static GRAPHPRESS_NOINLINE void AddBlock(const GroupProductTask& task, int panel, int group,
                                           int first_row, ptrdiff_t panel_step = 1) {
    const ptrdiff_t block = ptrdiff_t{panel} * task.groups + group, gap = panel_step * task.groups;
    const ptrdiff_t stride = ptrdiff_t{task.panels} * kBlockChannels;
    const RoundedGroup* input = task.input + ptrdiff_t{group} * task.rows + first_row;
    const uint8_t* lines = task.blocks + block * kBlockBytes;
    const uint16_t* scales = task.scales + block * kBlockChannels;
    float* totals = task.totals + first_row * stride + panel * kBlockChannels;
    // Many rows fetch the next pair of panels, into the second-level cache.
    constexpr bool kFetchesNextPair = kRows > 1 && kPanels > 1;
    const uint8_t* ahead = lines + (kFetchesNextPair ? kPanels * gap * kBlockBytes : kBytesAhead);
    GRAPHPRESS_UNROLL
    for (int p = 0; p < kPanels; ++p)
      __builtin_prefetch(scales + p * gap * kBlockChannels + kScalesAhead);
#pragma GCC unroll 1
    for (int channel = 0; channel < kBlockChannels; channel += kLanes) {
      input = Reread(input);  // The compiler would hold all codes, and spill them.
      Int sums[kRows][kPanels];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kPanels; ++i) {
        sums[i / kPanels][i % kPanels] =
            Isa::SplatInt(kBits < 8 || Product::kFlipsBytes ? input[i / kPanels].start : 0);
      }
      GRAPHPRESS_UNROLL
      for (int first = 0; first < kSteps; first += kStepsPerChunk) {
        // In one burst, prefetches would wait for each other.
        constexpr int kLines = (2 * kBits * kLanes + kBlockChannels - 1) / kBlockChannels;
        GRAPHPRESS_UNROLL
        for (int i = kLines * first / kSteps; i < kLines * (first + kStepsPerChunk) / kSteps; ++i) {
          GRAPHPRESS_UNROLL
          for (int p = 0; p < kPanels; ++p)
            __builtin_prefetch(ahead + p * gap * kBlockBytes, 0, kFetchesNextPair ? 2 : 3);
          ahead = Reread(ahead + kBlockLineBytes);
        }
        Int weights[kPanels][kStepsPerChunk];
        GRAPHPRESS_UNROLL
        for (int p = 0; p < kPanels; ++p) {
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kStepsPerChunk; ++i) {
            weights[p][i] = Unpack(lines + p * gap * kBlockBytes + channel * kStepBytes, first + i);
          }
        }
        GRAPHPRESS_UNROLL
        for (int row = 0; row < kRows; ++row) {
          GRAPHPRESS_UNROLL
          for (int p = 0; p < kPanels; ++p) {
            Product::template Add<kBits>(
                sums[row][p], weights[p],
                reinterpret_cast<const uint8_t*>(input[row].codes) + first * kStepBytes);
          }
        }
#ifdef __ARM_NEON
        // Clang would take one row after the other, and spill the weights.
        GRAPHPRESS_UNROLL
        for (int row = 0; row < kRows; ++row) asm volatile("" : "+w"(sums[row][0]));
#endif
      }
      GRAPHPRESS_UNROLL
      for (int p = 0; p < kPanels; ++p) {
        Halves halves;
        memcpy(&halves, scales + p * gap * kBlockChannels + channel, sizeof halves);
        const Float weight_scales = Float(__builtin_convertvector(halves, Bits) << 16);
        GRAPHPRESS_UNROLL
        for (int row = 0; row < kRows; ++row) {
          *reinterpret_cast<Float*>(totals + row * stride + p * panel_step * kBlockChannels +
                                    channel) +=
              Isa::ToFloat(sums[row][p]) * (weight_scales * input[row].scale);
        }
      }
    }
  }
};

template <typename Isa>
void MultiplyGroups(const GroupProductTask& task) {
  switch (task.weight_bits) {
    case 4:
      return GroupMultiplier<Isa, 4>::Run(task);
    case 5:
      return GroupMultiplier<Isa, 5>::Run(task);
    case 6:
      return GroupMultiplier<Isa, 6>::Run(task);
    default:
      return GroupMultiplier<Isa, 8>::Run(task);
  }
}

// The Product of x86's vpdpbusd, which takes unsigned weights and signed codes here.
template <typename Isa>
struct UnsignedWeightDots {
  using Int = typename Isa::Int;
  static constexpr bool kFlipsBytes = true, kPairsPanels = true;
  template <int>
  static constexpr int kRows = 8;

  template <int>
  static GRAPHPRESS_INLINE void Add(Int& sums, const Int* weights, const uint8_t* codes) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kStepsPerChunk; ++i) {
      Isa::DotBytes(sums, weights[i], Isa::BroadcastStep(codes + i * kStepBytes));
    }
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_GROUPS_H_

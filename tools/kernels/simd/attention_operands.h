// Rounds and packs the queries, keys and values of one head. Each token has a scale of its own.
//
// A `Product` is one way to multiply lanes. It has the type Lanes, kPerLane (4 bytes, 2 words or 1
// float), kCodeOffset, kRounds, Broadcast(address) and Add(sums, vector, broadcast).

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_ATTENTION_OPERANDS_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_ATTENTION_OPERANDS_H_

#include "tools/kernels/simd/turning.h"

namespace graphpress {
namespace {

constexpr int Padded(int count, int multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

// With kOfCodes, the floats hold whole numbers, and so no sum is ever rounded.
template <typename Wide, bool kOfCodes>
struct FloatLanes {
  using Lanes = Wide;
  static constexpr int kPerLane = 1, kCodeOffset = 0;
  static constexpr bool kRounds = kOfCodes;

  static GRAPHPRESS_INLINE Wide Broadcast(const float* from) { return Filled<Wide>(*from); }
  static GRAPHPRESS_INLINE void Add(Wide& sums, Wide a, Wide b) {
    sums = kOfCodes ? MultiplyAdd(a, b, sums) : Fused(a, b, sums);
  }
};

// The lanes of an x86 `Isa`, whose AddTaps multiplies its bytes or words.
template <typename Isa>
struct IntegerLanes {
  using Lanes = typename Isa::Int;
  static constexpr int kPerLane = Isa::kTapsPerLane, kCodeOffset = Isa::kCodeOffset;
  static constexpr bool kRounds = true;

  static GRAPHPRESS_INLINE Lanes Broadcast(const float* from) {
    return Isa::BroadcastStep(reinterpret_cast<const uint8_t*>(from));
  }
  static GRAPHPRESS_INLINE void Add(Lanes& sums, Lanes a, Lanes b) { Isa::AddTaps(sums, a, b); }
};

template <typename Wide, typename Product>
class AttentionOperands {
 public:
  typedef int32_t Ints __attribute__((vector_size(sizeof(Wide))));
  typedef uint32_t Bits __attribute__((vector_size(sizeof(Wide))));
  static constexpr int kLanes = Square<Wide>::kLanes, kPerLane = Product::kPerLane;
  // Added to a value from 0 to 255, it leaves the nearest code in the float's last byte.
  static constexpr float kRounder = 1 << 23;

  // Joins kPerLane vectors of such floats, which are `pitch` apart, and subtracts kOffset.
  template <int kOffset>
  static GRAPHPRESS_INLINE Wide Pack(const Wide* rounded, ptrdiff_t pitch = 1) {
    if constexpr (kPerLane == 1) {
      return *rounded - (kRounder + kOffset);
    } else {
      typedef uint16_t Words __attribute__((vector_size(sizeof(Wide))));
      Bits lanes = Bits(*rounded) & 255;
      GRAPHPRESS_UNROLL
      for (int i = 1; i < kPerLane; ++i) lanes |= Bits(rounded[i * pitch]) << (32 / kPerLane * i);
      return kPerLane == 4 ? Wide(lanes ^ (kOffset * 0x01010101u)) : Wide(Words(lanes) - kOffset);
    }
  }

  // What PackTokens finds.
  struct Scales {
    Wide of_token;  // NaN for a token that is not finite.
    Wide code_sums;
  };

  // Gives each of kLanes tokens a lane: step i goes to to[i * pitch]. A code is the signed one plus
  // 128 minus kOffset. `turned` is scratch, for the padded depth.
  template <int kOffset>
  static GRAPHPRESS_NOINLINE Scales PackTokens(const Tokens& tokens, int first, Wide* turned,
                                               Wide* to, ptrdiff_t pitch) {
    const int depth = Padded(tokens.depth, kPerLane), count = tokens.count - first;
    const float* rows = count > 0 ? tokens.data + first * tokens.stride : tokens.data;
    for (int i = 0; i < depth; i += kLanes) {
      Square<Wide>::Turn(rows + i, tokens.stride, count, tokens.depth - i, turned + i, 1);
    }
    if constexpr (!Product::kRounds) {
      for (int i = 0; i < depth; ++i) to[i * pitch] = turned[i];
      return {Filled<Wide>(1), Wide{}};
    }
    Ints even = {}, odd = {};
    for (int i = 0; i < depth; i += 2) Widen(even, turned[i]), Widen(odd, turned[i + 1]);
    const Wide scales = ScalesFor(even > odd ? even : odd), factors = 1.0f / scales;
    const Ints is_finite = scales == scales;
    Bits sums = {};
    for (int i = 0; i < depth; i += kPerLane, to += pitch) {
      Wide rounded[kPerLane];
      GRAPHPRESS_UNROLL
      for (int j = 0; j < kPerLane; ++j) {
        rounded[j] = is_finite ? Fused(turned[i + j], factors, kZero) : Filled<Wide>(kZero);
        sums += Bits(rounded[j]);
      }
      *to = Pack<kOffset>(rounded);
    }
    return {scales, __builtin_convertvector(Ints(sums - Bits(Filled<Wide>(kZero)) * depth), Wide)};
  }

  // For kLanes tokens. A lane gets one channel of adjacent tokens, as signed codes, and `to` is
  // [steps][width]. Adds each channel's codes to `code_sums`, if the product needs them.
  static GRAPHPRESS_NOINLINE Wide PackChannels(const Tokens& tokens, int first, int width,
                                               float* to, float* code_sums) {
    const float* rows[kLanes];
    int depths[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      const bool exists = first + i < tokens.count;
      rows[i] = tokens.data + (exists ? (first + i) * tokens.stride : 0);
      depths[i] = exists ? tokens.depth : 0;
    }
    const auto load = [&](int token, int channel) GRAPHPRESS_INLINE_LAMBDA {
      const int count = depths[token] - channel;
      return count > 0 ? Square<Wide>::LoadUpTo(rows[token] + channel, count) : Wide{};
    };
    Wide largest[kLanes], turned[kLanes];
    for (int token = 0; token < kLanes; ++token) {
      Ints magnitudes = {};
      for (int i = 0; i < width; i += kLanes) Widen(magnitudes, load(token, i));
      largest[token] = Wide(magnitudes);
    }
    Square<Wide>::Turn(reinterpret_cast<const float*>(largest), kLanes, kLanes, kLanes, turned, 1);
    Ints magnitudes = {};
    for (const Wide& some : turned) Widen(magnitudes, some);
    Wide scales = ScalesFor(magnitudes);
    if (!Product::kRounds) scales = (scales - scales) + 1.0f;
    float factors[kLanes];
    *reinterpret_cast<Unaligned*>(factors) = 1.0f / scales;
    for (int token = 0; token < kLanes; token += kPerLane) {
      for (int channel = 0; channel < width; channel += kLanes, to += kLanes) {
        Wide rounded[kPerLane];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kPerLane; ++i) {
          rounded[i] = load(token + i, channel);
          if (Product::kRounds) rounded[i] = Fused(rounded[i], factors[token + i], kZero);
          if (Product::kCodeOffset) At(code_sums + channel) += rounded[i] - kZero;
        }
        At(to) = Product::kRounds ? Pack<128>(rounded) : *rounded;
      }
    }
    return scales;
  }

  static GRAPHPRESS_INLINE Wide& At(float* aligned) { return *reinterpret_cast<Wide*>(aligned); }

 private:
  typedef float Unaligned __attribute__((vector_size(sizeof(Wide)), aligned(4), may_alias));
  static constexpr float kZero = kRounder + 128;

  // As integers, magnitudes keep their order, and infinity and NaN are the largest.
  static GRAPHPRESS_INLINE void Widen(Ints& largest, Wide values) {
    const Ints magnitudes = Ints(values) & 0x7fffffff;
    largest = largest > magnitudes ? largest : magnitudes;
  }

  static GRAPHPRESS_INLINE Wide ScalesFor(Ints magnitudes) {
    const Wide largest = Wide(magnitudes);
    return AtLeast(largest * (1.0f / 127), 1e-30f) + (largest - largest);
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_ATTENTION_OPERANDS_H_

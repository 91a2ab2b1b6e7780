// Attention in tiles of queries by keys, whose scores never leave the first-level cache.
//
// Each query has a lane. So the softmax needs no sums across lanes, and every vector size gives the
// same bits. Each tile of keys scales what the earlier ones have added, if it raises a query's
// largest score.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_ATTENTION_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_ATTENTION_H_

#include "tools/kernels/simd/attention_operands.h"

namespace graphpress {
namespace {

// From here down, Exponential gives zero.
constexpr float kLeastExponent = -88;

// For x of at most zero. NaN passes through.
template <typename T>
GRAPHPRESS_INLINE T Exponential(T x) {
  x = AtLeast(x, kLeastExponent);
  const T rounded = Fused(x, kLog2OfE, kExponentRounder);
  return TwoToTheFraction(Fused(x, kLog2OfE, kExponentRounder - rounded)) * TwoToTheWhole(rounded);
}

// cap * tanh(score / cap). Near zero the quotient of exponentials would lose a large cap's digits.
template <typename T>
GRAPHPRESS_INLINE T Capped(T score, float cap) {
  const T x = score * (1 / cap), square = x * x;
  const T power = Exponential((x < 0 ? x : -x) * 2), far = (1 - power) / (1 + power) * cap;
  const T near = score * (1 + square * (square * (2.0f / 15) - 1.0f / 3));
  return square < 0.04f ? near : x < 0 ? -far : far;
}

template <typename Wide, typename Product>
class TiledAttention {
 public:
  static void Run(const AttentionTask& task) {
    TiledAttention head(task);
    head.PackKeysAndValues();
    for (int first = 0; first < task.queries.count; first += kMostVectors * kLanes) {
      task.queries.count - first > kLanes ? head.Attend<kMostVectors>(first)
                                          : head.Attend<1>(first);
    }
  }

 private:
  using Operands = AttentionOperands<Wide, Product>;
  using Lanes = typename Product::Lanes;
  using Ints = typename Operands::Ints;
  using Bits = typename Operands::Bits;
  static constexpr int kLanes = Operands::kLanes, kPerLane = Product::kPerLane, kMostVectors = 2;
#ifdef __aarch64__
  static constexpr int kRows = 8;
#else
  static constexpr int kRows = kLanes == 16 ? 8 : 4;  // As the number of registers allows.
#endif
  static constexpr float kLowest = -__FLT_MAX__;

  // One vector of queries, against one tile of keys.
  struct Column {
    Wide* scores;  // kMostVectors apart. They become the weights.
    Bits keeps[kKeysPerTile / 32];
    Wide largest, total, shrink, weight_scale;
  };

  explicit TiledAttention(const AttentionTask& task)
      : task_(task),
        steps_(Padded(task.keys.depth, kPerLane) / kPerLane),
        width_(Padded(task.values.depth, kMostFloatLanes)),
        varies_(task.bias.query_stride || task.mask.query_stride || task.score_cap) {
    const ptrdiff_t keys = Padded(task.keys.count, kKeysPerTile);
    const ptrdiff_t depth = Padded(task.keys.depth, kMostFloatLanes);
    float* next = task.scratch;
    const auto take = [&](ptrdiff_t count) { return (next += count) - count; };
    queries_ = reinterpret_cast<Wide*>(take(depth * kMostVectors * kLanes));
    results_ = reinterpret_cast<Wide*>(take(width_ * kMostVectors * kLanes));
    turned_ = reinterpret_cast<Wide*>(take(depth * kLanes));
    keys_ = take(keys * steps_), values_ = take(keys / kPerLane * width_);
    key_scales_ = take(keys), key_starts_ = take(keys), addends_ = take(keys);
    value_scales_ = take(keys);
    value_starts_ = take(Product::kCodeOffset ? keys / kKeysPerTile * width_ : 0);
  }

  // What a sum starts from, as its lanes hold it.
  static GRAPHPRESS_INLINE Wide Start(Wide whole) {
    return kPerLane == 1 ? whole : Wide(__builtin_convertvector(whole, Ints));
  }

  void PackKeysAndValues() {
    const int count = task_.keys.count, padded = Padded(count, kMostFloatLanes);
    const int starts = Product::kCodeOffset ? Padded(count, kKeysPerTile) / kKeysPerTile : 0;
    memset(value_starts_, 0, sizeof(float) * starts * width_);
    Wide flaws = {};
    for (ptrdiff_t key = 0; key < padded; key += kLanes) {
      const ptrdiff_t tile = key / kKeysPerTile;
      float* packed = keys_ + tile * kKeysPerTile * steps_ + key % kKeysPerTile;
      const auto [scales, sums] = Operands::template PackTokens<128>(
          task_.keys, key, turned_, &Operands::At(packed), kKeysPerTile / kLanes);
      Operands::At(key_scales_ + key) = scales;
      Operands::At(key_starts_ + key) = Start(sums * float(Product::kCodeOffset - 128));
      Operands::At(addends_ + key) = Wide{};
      const Wide value_scales =
          Operands::PackChannels(task_.values, key, width_, values_ + key / kPerLane * width_,
                                 value_starts_ + (starts ? tile * width_ : 0));
      Operands::At(value_scales_ + key) = value_scales;
      flaws += value_scales - value_scales;
    }
    for (int lane = 0; lane < kLanes; ++lane) flaw_ += flaws[lane];
    for (ptrdiff_t i = 0; i < ptrdiff_t{starts} * width_; i += kLanes) {
      Wide& sums = Operands::At(value_starts_ + i);
      sums = Start(sums * float(Product::kCodeOffset));
    }
    for (int key = count; key < padded; ++key) addends_[key] = -__builtin_inff();
    if (varies_) return;
    // A bias or a mask that all queries share costs the tiles nothing.
    const auto& bias = task_.bias;
    const auto& mask = task_.mask;
    for (int key = 0; bias.data && key < count; ++key) {
      addends_[key] = bias.data[key * bias.key_stride];
    }
    for (int key = 0; mask.data && key < count; ++key) {
      if (mask.data[key * mask.key_stride]) continue;
      key_scales_[key] = 0, addends_[key] = task_.masked_score;
      if (task_.zeroes_masked) value_scales_[key] = 0;
      for (ptrdiff_t i = 0; !Product::kRounds && i < steps_; ++i) {  // It may hold NaN.
        keys_[(key / kKeysPerTile * ptrdiff_t{steps_} + i) * kKeysPerTile + key % kKeysPerTile] = 0;
      }
    }
  }

  // Calls finish(row, vector, sums) with the products of each row's lanes and the vectors.
  template <int kVectors, bool kHasStarts, typename Finish>
  static GRAPHPRESS_INLINE void Multiply(const Wide* vectors, const float* lanes, ptrdiff_t pitch,
                                         int steps, int rows, const float* starts, Finish finish) {
    for (int first = 0; first < rows; first += kRows) {
      Lanes sums[kRows * kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i] = kHasStarts ? Product::Broadcast(starts + first + i / kVectors) : Lanes{};
      }
      const Wide *step = vectors, *end = vectors + steps * kMostVectors;
      const float* row_lanes = lanes + first;
      do {
        Lanes held[kVectors];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) held[i] = Lanes(step[i]);
        GRAPHPRESS_UNROLL
        for (int row = 0; row < kRows; ++row) {
          const Lanes broadcast = Product::Broadcast(row_lanes + row);
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kVectors; ++i) {
            Product::Add(sums[row * kVectors + i], held[i], broadcast);
          }
        }
        row_lanes += pitch;
      } while ((step += kMostVectors) != end);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        finish(first + i / kVectors, i % kVectors,
               kPerLane == 1 ? Wide(sums[i]) : __builtin_convertvector(Ints(sums[i]), Wide));
      }
    }
  }

  static GRAPHPRESS_INLINE Wide Larger(Wide a, Wide b) { return a > b ? a : b; }

  static GRAPHPRESS_INLINE bool Any(Ints flags) {
    uint64_t words[sizeof flags / 8], any = 0;
    memcpy(words, &flags, sizeof flags);
    for (const uint64_t word : words) any |= word;
    return any;
  }

  static GRAPHPRESS_NOINLINE bool HasNan(const Wide* scores, int vectors, int count) {
    Ints flags = {};
    for (int key = 0; key < count; ++key, scores += kMostVectors) {
      flags |= (scores[0] != scores[0]) | (scores[vectors - 1] != scores[vectors - 1]);
    }
    return Any(flags);
  }

  // A bit for each of up to 32 flags.
  static GRAPHPRESS_INLINE uint32_t BitsOf(const uint8_t* flags, int count) {
    constexpr uint64_t kOnes = 0x0101010101010101, kLow = 127 * kOnes;
    uint32_t bits = 0;
    int i = 0;
    for (uint64_t eight; i + 8 <= count; i += 8) {
      memcpy(&eight, flags + i, sizeof eight);
      eight = (((eight & kLow) + kLow) | eight) >> 7 & kOnes;
      bits |= uint32_t(eight * 0x0102040810204080 >> 56) << i;
    }
    for (; i < count; ++i) bits |= uint32_t(flags[i] != 0) << i;
    return bits;
  }

  static GRAPHPRESS_INLINE Ints IsKept(const Column& column, int key) {
    return Ints(column.keeps[key / 32] << (31 - key % 32)) < 0;
  }

  // These apply a cap, a bias and a mask that Score cannot. They return the largest scores.
  GRAPHPRESS_NOINLINE Wide Cap(Wide* scores, int count) const {
    Wide largest = Filled<Wide>(kLowest);
    for (const float cap = task_.score_cap; count > 0; --count, scores += kMostVectors)
      largest = Larger(*scores = Capped(*scores, cap), largest);
    return largest;
  }

  GRAPHPRESS_NOINLINE Wide AddBias(Wide* scores, int query, int key, int count) const {
    const auto& bias = task_.bias;
    const int queries = Least(task_.queries.count - query, kLanes);
    Wide largest = Filled<Wide>(kLowest);
    for (int first = 0; first < count; first += kLanes) {
      const float* corner = bias.data + query * bias.query_stride + (key + first) * bias.key_stride;
      Wide turned[kLanes];
      Square<Wide>::Turn(corner, bias.query_stride, queries, bias.key_stride ? count - first : 1,
                         turned, 1);
      const ptrdiff_t step = bias.key_stride;
      for (int i = 0; i < Least(count - first, kLanes); ++i, scores += kMostVectors) {
        largest = Larger(*scores += turned[i * step], largest);
      }
    }
    return largest;
  }

  GRAPHPRESS_NOINLINE Wide ApplyMask(Column& column, int query, int key, int count) const {
    const auto& mask = task_.mask;
    const int queries = Least(task_.queries.count - query, kLanes);
    for (int first = 0; first < count; first += 32) {
      uint32_t keeps[kLanes];
      for (int lane = 0; lane < kLanes; ++lane) {
        const uint8_t* flags = mask.data + (query + Least(lane, queries - 1)) * mask.query_stride;
        keeps[lane] = mask.key_stride ? BitsOf(flags + key + first, Least(count - first, 32))
                      : *flags        ? ~0u
                                      : 0;
      }
      memcpy(&column.keeps[first / 32], keeps, sizeof keeps);
    }
    const Wide masked = Filled<Wide>(task_.masked_score);
    Wide largest = Filled<Wide>(kLowest);
    for (int i = 0; i < count; ++i) {
      Wide& score = column.scores[i * kMostVectors];
      score = IsKept(column, i) ? score : masked;
      largest = Larger(score, largest);
    }
    return largest;
  }

  // Turns scores into weights, which include the values' scales, and packs their codes in place.
  GRAPHPRESS_NOINLINE void Weigh(Column& column, Wide tile_largest, int key, int count) const {
    constexpr int kAtOnce = 4;
    const Wide largest = Larger(tile_largest, column.largest);
    const float* value_scales = value_scales_ + key;
    Wide* scores = column.scores;
    Wide totals[2] = {}, heaviest[2] = {};
    for (int first = 0; first < count; first += kAtOnce) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kAtOnce; ++i) {
        Wide& score = scores[(first + i) * kMostVectors];
        const Wide power = Exponential(score - largest), weight = power * value_scales[first + i];
        totals[i % 2] += power, heaviest[i % 2] = Larger(weight, heaviest[i % 2]);
        score = weight;
      }
    }
    column.shrink = Exponential(column.largest - largest);
    column.total = Fused(column.total, column.shrink, totals[0] + totals[1]);
    column.largest = largest;
    Wide top = Larger(heaviest[0], heaviest[1]);
    // Masked keys have weights only where no other key has a much larger score.
    if (varies_ && task_.mask.data && task_.zeroes_masked &&
        Any(task_.masked_score - largest > kLeastExponent)) {
      top = Wide{};
      for (int i = 0; i < count; ++i) {
        Wide& weight = scores[i * kMostVectors];
        weight = IsKept(column, i) ? weight : Wide{};
        top = Larger(weight, top);
      }
    }
    if constexpr (Product::kRounds) {
      column.weight_scale = AtLeast(top * (1.0f / 255), 1e-35f);
      const Wide factor = 1.0f / column.weight_scale;
      for (int first = 0; first < count; first += kAtOnce) {
        Wide rounded[kAtOnce];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kAtOnce; ++i) {
          rounded[i] = Fused(scores[(first + i) * kMostVectors], factor, Operands::kRounder);
        }
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kAtOnce; i += kPerLane) {
          scores[(first + i) / kPerLane * kMostVectors] =
              Operands::template Pack<Product::kCodeOffset>(rounded + i);
        }
      }
    }
  }

  template <int kVectors>
  GRAPHPRESS_NOINLINE void Score(const Wide* query_scales, int key, int count,
                                 Wide* __restrict scores, Wide* largest) const {
    const float *scales = key_scales_ + key, *addends = addends_ + key;
    Wide factors[kVectors], tops[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i)
      factors[i] = query_scales[i], tops[i] = Filled<Wide>(kLowest);
    Multiply<kVectors, Product::kRounds && !Product::kCodeOffset>(
        queries_, keys_ + ptrdiff_t{key} * steps_, kKeysPerTile, steps_, count, key_starts_ + key,
        [&](int row, int i, Wide sums) GRAPHPRESS_INLINE_LAMBDA {
          const Wide score =
              Fused(Product::kRounds ? sums * scales[row] : sums, factors[i], addends[row]);
          scores[row * kMostVectors + i] = score;
          tops[i] = Larger(score, tops[i]);
        });
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) largest[i] = tops[i];
  }

  template <int kVectors>
  GRAPHPRESS_NOINLINE void AddValues(const Column* columns, int key, int count) const {
    Wide* __restrict results = results_;
    Wide shrinks[kVectors], scales[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      shrinks[i] = columns[i].shrink, scales[i] = columns[i].weight_scale;
    }
    Multiply<kVectors, !!Product::kCodeOffset>(
        columns->scores, values_ + ptrdiff_t{key} / kPerLane * width_, width_, count / kPerLane,
        task_.values.depth,
        value_starts_ + (Product::kCodeOffset ? ptrdiff_t{key} / kKeysPerTile * width_ : 0),
        [&](int row, int i, Wide sums) GRAPHPRESS_INLINE_LAMBDA {
          Wide& result = results[row * kMostVectors + i];
          result = Fused(result, shrinks[i], Product::kRounds ? sums * scales[i] : sums);
        });
  }

  // The lanes of a vector are queries, so a square of channels at a time is turned back. Adding
  // zero drops a sign that a skipped tile would have dropped.
  GRAPHPRESS_NOINLINE void Write(Wide* results, Wide total, int query) const {
    const Wide factor = 1.0f / total + flaw_;
    const int queries = Least(task_.queries.count - query, kLanes), depth = task_.values.depth;
    for (int first = 0; first < depth; first += kLanes) {
      Wide square[kLanes], turned[kLanes];
      for (int i = 0; i < kLanes; ++i)
        square[i] = (results[(first + i) * kMostVectors] + 0.0f) * factor;
      Square<Wide>::Turn(reinterpret_cast<const float*>(square), kLanes, kLanes, kLanes, turned, 1);
      float* to = task_.output + query * task_.output_stride + first;
      for (int i = 0; i < queries; ++i) {
        Square<Wide>::StoreUpTo(to + i * task_.output_stride, turned[i], depth - first);
      }
    }
  }

  template <int kVectors>
  void Attend(int query) {
    Wide scores[kKeysPerTile * kMostVectors], query_scales[kVectors], largest[kVectors];
    Column columns[kVectors] = {};
    for (int i = 0; i < kVectors; ++i) {
      query_scales[i] =
          task_.scale * Operands::template PackTokens<Product::kCodeOffset>(
                            task_.queries, query + i * kLanes, turned_, queries_ + i, kMostVectors)
                            .of_token;
      columns[i].scores = scores + i, columns[i].largest = Filled<Wide>(kLowest);
    }
    memset(results_, 0, sizeof(Wide) * kMostVectors * width_);
    for (int key = 0; key < task_.keys.count; key += kKeysPerTile) {
      const int count = Least(task_.keys.count - key, kKeysPerTile), padded = Padded(count, 4);
      Score<kVectors>(query_scales, key, padded, scores, largest);
      Ints matters = {};
      for (int i = 0; i < kVectors; ++i) {
        const int first = query + i * kLanes;
        if (task_.score_cap) largest[i] = Cap(scores + i, count);
        if (varies_ && task_.bias.data) largest[i] = AddBias(scores + i, first, key, count);
        if (varies_ && task_.mask.data) largest[i] = ApplyMask(columns[i], first, key, count);
        matters |= ~(largest[i] - columns[i].largest <= kLeastExponent);
      }
      // Masks leave many tiles with no weight at all. Skipping them changes no bit.
      if (!Any(matters) && !HasNan(scores, kVectors, padded)) continue;
      for (int i = 0; i < kVectors; ++i) Weigh(columns[i], largest[i], key, padded);
      AddValues<kVectors>(columns, key, padded);
    }
    for (int i = 0; i < kVectors; ++i) Write(results_ + i, columns[i].total, query + i * kLanes);
  }

  const AttentionTask& task_;
  int steps_, width_;
  bool varies_;               // Whether a bias or mask differs among queries, or follows a cap.
  float flaw_ = 0;            // NaN if a value is not finite.
  Wide *queries_, *results_;  // [steps or channels][kMostVectors]
  Wide* turned_;
  float* keys_;    // [tiles][steps][kKeysPerTile]
  float* values_;  // [steps of keys][width]
  float *key_scales_, *key_starts_, *addends_, *value_scales_, *value_starts_;
};

// Reads the keys and values in place, and only those that the mask keeps.
template <typename Wide>
class QueryByQuery {
 public:
  static void Run(const AttentionTask& task) {
    for (int query = 0; query < task.queries.count; ++query) {
      const float factor = Weigh(task, query, task.scratch);
      float* output = task.output + query * task.output_stride;
      for (int first = 0; first < task.values.depth; first += kVectors * kLanes) {
        Mix(task.values, first, task.scratch, factor, output + first);
      }
    }
  }

 private:
  using Eight = float __attribute__((vector_size(32)));
  static constexpr int kLanes = Square<Wide>::kLanes, kVectors = 4;

  static GRAPHPRESS_INLINE float Dot(const float* a, const float* b, int count) {
    Eight v = {};
    int i = 0;
    for (; i + 8 <= count; i += 8) v += LoadFloats<Eight>(a + i) * LoadFloats<Eight>(b + i);
    float sum = ((v[0] + v[4]) + (v[2] + v[6])) + ((v[1] + v[5]) + (v[3] + v[7]));
    for (; i < count; ++i) sum += a[i] * b[i];
    return sum;
  }

  // Returns what makes the weights add up to one.
  static float Weigh(const AttentionTask& task, int query, float* weights) {
    const auto& bias = task.bias;
    const auto& mask = task.mask;
    const auto is_kept = [&](int key) {
      return !mask.data || mask.data[query * mask.query_stride + key * mask.key_stride];
    };
    const Tokens& keys = task.keys;
    const float* row = task.queries.data + query * task.queries.stride;
    float largest = -__FLT_MAX__, total = 0;
    for (int key = 0; key < keys.count; ++key) {
      float score = task.masked_score;
      if (is_kept(key)) {
        score = Dot(row, keys.data + key * keys.stride, keys.depth) * task.scale;
        if (task.score_cap) score = Capped(Filled<Wide>(score), task.score_cap)[0];
        if (bias.data) score += bias.data[query * bias.query_stride + key * bias.key_stride];
      }
      weights[key] = score, largest = score > largest ? score : largest;
    }
    for (int key = keys.count; key % kLanes; ++key) weights[key] = 0;
    for (int key = 0; key < keys.count; key += kLanes) {
      Wide& some = *reinterpret_cast<Wide*>(weights + key);
      some = Exponential(some - largest);
    }
    for (int key = 0; key < keys.count; ++key) {
      total += weights[key];
      if (task.zeroes_masked && !is_kept(key)) weights[key] = 0;
    }
    return keys.count ? 1 / total : 0;
  }

  static void Mix(const Tokens& values, int first, const float* weights, float factor, float* to) {
    const int count = values.depth - first;
    Wide sums[kVectors] = {};
    for (int key = 0; key < values.count; ++key) {
      if (weights[key] == 0) continue;
      const float* row = values.data + key * values.stride + first;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        if (i * kLanes >= count) break;
        sums[i] += Square<Wide>::LoadUpTo(row + i * kLanes, count - i * kLanes) * weights[key];
      }
    }
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      if (i * kLanes >= count) break;
      Square<Wide>::StoreUpTo(to + i * kLanes, sums[i] * factor, count - i * kLanes);
    }
  }
};

template <typename Wide, typename Product>
constexpr AttentionKernels kAttentionKernels = {TiledAttention<Wide, Product>::Run,
                                                TiledAttention<Wide, FloatLanes<Wide, false>>::Run,
                                                QueryByQuery<Wide>::Run};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_ATTENTION_H_

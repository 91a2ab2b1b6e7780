// Skips the steps that are zero, as a third of them are after a ReLU.
//
// The rows of a tile share few zeros, so each row gets a list of its own other steps. A tile is
// then one row, and loads a weight for every multiply. That costs little, since each multiply also
// needs an add.
//
// Four listed steps are summed in int16. A pair of inputs adds at most the larger of the two times
// the filter's largest pair, so the lister can tell which runs could overflow, and sets them apart.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_STEP_LISTS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_STEP_LISTS_H_

#include "tools/kernels/avx2/vectors.h"
#include "tools/kernels/simd/gemm.h"
#include "tools/kernels/step_list_kernels.h"

namespace graphpress {
namespace {

// An address can scale this to a panel's width at no cost.
constexpr int kListedOffsetPerStep = 32;

// For each mask of eight steps, those whose bit is clear.
struct LiveOfEight {
  constexpr LiveOfEight() {
    for (int zeros = 0; zeros < 256; ++zeros) {
      for (int step = 0, count = 0; step < 8; ++step) {
        if (zeros >> step & 1) continue;
        steps[zeros][count] = step, offsets[zeros][count++] = step * kListedOffsetPerStep;
      }
    }
  }

  alignas(32) uint32_t steps[256][8] = {};
  uint16_t offsets[256][8] = {};
};
constexpr LiveOfEight kLiveOfEight;

class StepLister {
 public:
  template <int kLanes>
  static bool Run(const StepListTask& task) {
    if (!Gains(task, TileCount(task.outputs, kLanes))) return false;
    StepList* list = task.lists;
    uint32_t* codes = task.codes;
    LargeRun* large_runs = task.large_runs;
    for (int row = 0, rows; row < task.input.count; row += rows) {
      rows = RowsOfBlock(task.input.count - row, kListedBlockRows);
      for (int step = 0; step < task.steps; step += kListedBlockSteps, ++list) {
        const uint8_t* input = task.input.data + row * task.input.stride + step * kStepBytes;
        list->codes = codes, list->offsets = task.offsets + (codes - task.codes);
        list->large_runs = large_runs;
        uint8_t row_of_run[kMostRuns];
        const int runs = ListRows({input, task.input.stride, rows},
                                  Least(task.steps - step, kListedBlockSteps), *list, row_of_run);
        SetLargeRunsApart(runs, row_of_run, INT16_MAX / task.largest_pair, *list);
        codes += runs * kListedRunSteps, large_runs += list->large_run_count;
      }
    }
    return true;
  }

 private:
  using Int = __m256i;
  static constexpr int kSteps = sizeof(Int) / kStepBytes;
  static constexpr int kRunsOfRow = kListedBlockSteps / kListedRunSteps;
  static constexpr int kMostRuns = kMostListedBlockRows * kRunsOfRow;

  // Steps past those that are `left` count as zeros.
  static GRAPHPRESS_INLINE size_t ZeroSteps(Int steps, int left) {
    const unsigned zeros =
        _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(steps, Int{})));
    return left >= kSteps ? zeros : (zeros | 255 << left) & 255;
  }

  // It judges by a few rows. The costs are in the time that one step of one row takes.
  static bool Gains(const StepListTask& task, int vectors) {
    constexpr int kSamples = 5;
    constexpr float kRowCost = 4, kListedStepCost = 1.05, kListingCost = 1.25;
    int live = 0;
    for (int i = 0; i < kSamples; ++i) {
      const int row = int64_t{task.input.count} * (2 * i + 1) / (2 * kSamples);
      const uint8_t* input = task.input.data + row * task.input.stride;
      for (int left = task.steps; left > 0; left -= kSteps, input += sizeof(Int))
        live += kSteps - __builtin_popcount(ZeroSteps(Vectors256::Load(input), left));
    }
    return kRowCost + kListedStepCost * live / kSamples < task.steps * (1 - kListingCost / vectors);
  }

  // Returns the count of runs.
  static GRAPHPRESS_NOINLINE int ListRows(Rows rows, int steps, StepList& list,
                                          uint8_t* row_of_run) {
    using Offsets = uint16_t __attribute__((vector_size(16)));
    uint32_t* const codes = list.codes;
    uint16_t* const offsets = list.offsets;
    size_t count = 0;
    for (int row = 0; row < rows.count; ++row) {
      const uint8_t* input = rows.data + row * rows.stride;
      memset(row_of_run + count / kListedRunSteps, row, kRunsOfRow);
      list.rows[row].first = count;
      Offsets first = {};
      const auto list_eight = [&](int left) GRAPHPRESS_INLINE_LAMBDA {
        const Int eight = Vectors256::Load(input);
        const size_t zeros = ZeroSteps(eight, left);
        const Int live = Vectors256::Load(kLiveOfEight.steps[zeros]);
        Vectors256::StoreUnaligned(codes + count, _mm256_permutevar8x32_epi32(eight, live));
        Offsets own;
        memcpy(&own, kLiveOfEight.offsets[zeros], sizeof own);
        own += first;
        memcpy(offsets + count, &own, sizeof own);
        count += kSteps - __builtin_popcountll(zeros);
        input += sizeof(Int), first += uint16_t{kSteps * kListedOffsetPerStep};
      };
      for (int left = steps; left >= kSteps; left -= kSteps) list_eight(kSteps);
      if (steps % kSteps) list_eight(steps % kSteps);
      memset(codes + count, 0, kListedRunSteps * sizeof *codes);
      memset(offsets + count, 0, kListedRunSteps * sizeof *offsets);
      list.rows[row].end = count =
          (count + kListedRunSteps - 1) / kListedRunSteps * kListedRunSteps;
    }
    return count / kListedRunSteps;
  }

  // For each of four runs, whether the larger inputs of a lane's pairs add up to more than `limit`.
  static GRAPHPRESS_INLINE unsigned LargeOfFour(const uint32_t* codes, Int limit) {
    // It gathers the first inputs of one lane's pairs, then the other's, and then the second
    // inputs.
    const Int order = _mm256_setr_epi32(0x0c080400, 0x0e0a0602, 0x0d090501, 0x0f0b0703, 0x0c080400,
                                        0x0e0a0602, 0x0d090501, 0x0f0b0703);
    const Int a = _mm256_shuffle_epi8(Vectors256::Load(codes), order);
    const Int b = _mm256_shuffle_epi8(Vectors256::Load(codes + kSteps), order);
    const Int larger = _mm256_max_epu8(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
    const Int sums =
        _mm256_madd_epi16(_mm256_maddubs_epi16(larger, _mm256_set1_epi8(1)), _mm256_set1_epi16(1));
    const Int is_small = _mm256_cmpeq_epi64(_mm256_cmpgt_epi32(sums, limit), Int{});
    return _mm256_movemask_pd(_mm256_castsi256_pd(_mm256_permute4x64_epi64(is_small, 0xd8))) ^ 15;
  }

  // The last run of its row takes the place of each, so they are taken from the back.
  static GRAPHPRESS_NOINLINE void SetLargeRunsApart(int runs, const uint8_t* row_of_run,
                                                    int largest_safe_sum, StepList& list) {
    uint32_t* const codes = list.codes;
    uint16_t* const offsets = list.offsets;
    const Int limit = Vectors256::SplatInt(largest_safe_sum);
    LargeRun* next = list.large_runs;
    for (int first = (runs - 1) & ~63; first >= 0; first -= 64) {
      const int count = Least(runs - first, 64);
      uint64_t large = 0;
      for (int i = (count - 1) & ~3; i >= 0; i -= 4)
        large = large << 4 | LargeOfFour(codes + (first + i) * kListedRunSteps, limit);
      for (large &= ~uint64_t{0} >> (64 - count); large; ++next) {
        const int bit = 63 - __builtin_clzll(large), at = (first + bit) * kListedRunSteps;
        large ^= uint64_t{1} << bit;
        next->row = row_of_run[first + bit];
        const int last = list.rows[next->row].end -= kListedRunSteps;
        memcpy(next->codes, codes + at, sizeof next->codes);
        memcpy(next->offsets, offsets + at, sizeof next->offsets);
        memmove(codes + at, codes + last, sizeof next->codes);
        memmove(offsets + at, offsets + last, sizeof next->offsets);
      }
    }
    list.large_run_count = next - list.large_runs;
  }
};

template <typename Isa, int kVectors>
class ListedSteps {
 public:
  // The sums start from zero, since the initial ones only undo a zero point.
  static GRAPHPRESS_NOINLINE void Sum(const Block<Isa>& block, const StepList& list,
                                      const Prefetcher& prefetcher) {
    const char* weights = reinterpret_cast<const char*>(block.weights);
    const uint32_t* codes = list.codes;
    const uint16_t* offsets = list.offsets;
    const Int ones = Isa::LoadOnes();
    // A prefetch in each run would take a tenth of the time.
    const char* next = prefetcher.next;
    const int lines =
        prefetcher.pace ? block.steps * kVectors * int{sizeof(Int)} / 64 / block.rows + 1 : 0;
    Int* stored = block.sums;
    for (int row = 0; row < block.rows; ++row, stored += kVectors) {
      for (int i = 0; i < lines; ++i, next += 64) __builtin_prefetch(next, 0, 2);
      Int sums[kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) sums[i] = block.initial_sums ? Int{} : stored[i];
      for (size_t at = list.rows[row].first, end = list.rows[row].end; at != end;
           at += kListedRunSteps) {
        Int words[kVectors];
        ForEachStep(codes + at, offsets + at, weights,
                    [&](int step, const Int* products) GRAPHPRESS_INLINE_LAMBDA {
                      GRAPHPRESS_UNROLL
                      for (int i = 0; i < kVectors; ++i)
                        step ? Isa::AddToWords(words[i], products[i])
                             : void(words[i] = products[i]);
                    });
        Widen(words, ones, sums);
      }
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) Isa::Store(stored + i, sums[i]);
    }
    for (const LargeRun *run = list.large_runs, *end = run + list.large_run_count; run != end;
         ++run) {
      Int sums[kVectors];
      stored = block.sums + run->row * kVectors;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) sums[i] = stored[i];
      ForEachStep(run->codes, run->offsets, weights,
                  [&](int, Int* products)
                      GRAPHPRESS_INLINE_LAMBDA { Widen(products, ones, sums); });
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) Isa::Store(stored + i, sums[i]);
    }
  }

 private:
  using Int = typename Isa::Int;
  static constexpr int kOffsetUnit = kVectors * sizeof(Int) / kListedOffsetPerStep;

  // Loads bound the loop, so one of them fetches all the offsets.
  template <typename Add>
  static GRAPHPRESS_INLINE void ForEachStep(const uint32_t* codes, const uint16_t* offsets,
                                            const char* weights, Add add) {
    uint64_t four;
    memcpy(&four, offsets, sizeof four);
    GRAPHPRESS_UNROLL
    for (int step = 0; step < kListedRunSteps; ++step, four >>= 16) {
      const Int input = Isa::BroadcastStep(reinterpret_cast<const uint8_t*>(codes + step));
      const Int* own =
          Reread(reinterpret_cast<const Int*>(weights + (four & 0xffff) * kOffsetUnit));
      Int products[kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) Isa::Pin(products[i] = Isa::MultiplyBytes(input, own[i]));
      add(step, products);
    }
  }

  static GRAPHPRESS_INLINE void Widen(Int* words, Int ones, Int* sums) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) Isa::Pin(words[i] = Isa::MultiplyWords(words[i], ones));
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) Isa::AddToInts(sums[i], words[i]);
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_STEP_LISTS_H_

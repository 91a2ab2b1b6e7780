// A step takes any four inputs, so their rows of weights must be interleaved as they are read.
// That is nearly free on a Zen, which has two pipes for it beside the two that multiply. On Intel's
// cores it would take a pipe from the multiplies.

#include "tools/kernels/avx512_vnni/sparse.h"

#include "tools/kernels/avx512_vnni/tile_writer.h"

namespace graphpress {
namespace {

using Isa = Dots512;
using Int = Isa::Int;
using Words = Isa::Words;
constexpr int kWidth = sizeof(Int), kLanes = kWidth / 4;

// Moves the elements that `mask` selects to the vector's start.
template <typename Element, typename Mask>
GRAPHPRESS_INLINE Int Compress(Int values, Mask mask) {
#ifdef GRAPHPRESS_EMULATE
  Element elements[kWidth / sizeof(Element)];
  memcpy(elements, &values, kWidth);
  for (int kept = 0; mask; mask &= mask - 1) elements[kept++] = elements[__builtin_ctzll(mask)];
  return Isa::Load(elements);
#else
  if constexpr (sizeof(Element) == 1) {
    asm("vpcompressb %0, %0%{%1%}" : "+v"(values) : "Yk"(mask));
  } else {
    asm("vpcompressw %0, %0%{%1%}" : "+v"(values) : "Yk"(mask));
  }
  return values;
#endif
}

class ListWriter {
 public:
  GRAPHPRESS_INLINE ListWriter(uint8_t* room, ptrdiff_t pitch)
      : codes_(room),
        pitch_(pitch),
        offsets_(reinterpret_cast<uint16_t*>(room + kListPixels * pitch)) {}

  GRAPHPRESS_INLINE void Add(const uint8_t* const* starts, const Segment& segment,
                             Prefetcher& ahead) {
    constexpr Words kPlaces = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15,
                               16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31};
    constexpr uint16_t kHalfway = kWidth / 2 * kListOffsetPerInput;
    Words places = (kPlaces + uint16_t(segment.first_input)) * kListOffsetPerInput;
    for (ptrdiff_t at = 0, length = segment.length; at < length;
         at += kWidth, places += 2 * kHalfway) {
      ahead.Fetch(), ahead.Fetch();
      Int codes[kListPixels], any = {};
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kListPixels; ++i) any |= codes[i] = Isa::Load(starts[i] + at);
      uint64_t live = _mm512_test_epi8_mask(any, any);
      if (length - at < kWidth) live &= (uint64_t{1} << (length - at)) - 1;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kListPixels; ++i) {
        Isa::StoreUnaligned(codes_ + i * pitch_ + count_, Compress<uint8_t>(codes[i], live));
      }
      const uint32_t low = live, high = live >> 32;
      Isa::StoreUnaligned(offsets_ + count_, Compress<uint16_t>(Int(places), low));
      Isa::StoreUnaligned(offsets_ + count_ + __builtin_popcount(low),
                          Compress<uint16_t>(Int(places + kHalfway), high));
      count_ += __builtin_popcountll(live);
    }
  }

  // Zeros fill the last step. The product assumes at least one.
  GRAPHPRESS_INLINE void Finish(InputList& list) const {
    memset(offsets_ + count_, 0, kStepBytes * sizeof *offsets_);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kListPixels; ++i) {
      memset(codes_ + i * pitch_ + count_, 0, kStepBytes);
      list.codes[i] = Reread(codes_ + i * pitch_);
    }
    list.offsets = offsets_;
    list.steps = count_ ? (count_ + kStepBytes - 1) / kStepBytes : 1;
  }

 private:
  uint8_t* codes_;
  ptrdiff_t pitch_;
  uint16_t* offsets_;
  ptrdiff_t count_ = 0;
};

template <int kVectors>
class ListMultiplier {
 public:
  static void Run(const SparseTask& task) {
    if constexpr (kVectors > 1) {
      if (task.channels <= (kVectors - 1) * kLanes) return ListMultiplier<kVectors - 1>::Run(task);
    }
    const int rest = task.pixels % kListPixels, tiles = TileCount(task.pixels, kListPixels);
    const bool ends_short = rest && rest <= kShortTilePixels;
    // Few pixels with many zeros leave few steps in which to fetch the next panel.
    const bool hurries = kVectors == Isa::kGemmVectors && task.prefetch_bytes > task.steps * kWidth;
    const ptrdiff_t fetches = task.steps * (hurries ? kMostFetches : 1);
    Prefetcher ahead = {reinterpret_cast<const char*>(task.next_weights),
                        Least((task.prefetch_bytes + fetches - 1) / fetches, kWidth)};
    TileWriter<kVectors> writer(
        {task.epilogue, task.channels, Offsets::Listed(task.output_offsets)});
    const InputList* end = task.lists + tiles - ends_short;
    hurries ? RunTiles<kListPixels, kMostFetches>(task.lists, end, task.weights, ahead, writer)
            : RunTiles<kListPixels, 1>(task.lists, end, task.weights, ahead, writer);
    if (ends_short) RunTiles<kShortTilePixels, 1>(end, end + 1, task.weights, ahead, writer);
  }

 private:
  static constexpr int kShortTilePixels = 2, kMostFetches = kVectors == Isa::kGemmVectors ? 4 : 1;

  // Each step prefetches up to kFetches lines.
  template <int kPixels, int kFetches>
  static GRAPHPRESS_NOINLINE void RunTiles(const InputList* list, const InputList* end,
                                           const int8_t* panel, Prefetcher& prefetcher,
                                           TileWriter<kVectors>& writer) {
    Prefetcher ahead = prefetcher;
    const bool is_plain = RoundsPlainly(writer.epilogue());
    for (; list != end; ++list) {
      Int sums[kPixels * kVectors];
      SumTile<kPixels, kFetches>(*list, panel, writer.epilogue().initial_sums, ahead, sums);
      if (__builtin_expect(is_plain, 1)) {
        writer.template Round<kPixels>(sums);
        continue;
      }
      Int stored[kPixels * kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kPixels * kVectors; ++i) Isa::Store(stored + i, sums[i]);
      writer.WriteStored(kPixels, stored);
    }
    prefetcher.next = ahead.next;
  }

  static GRAPHPRESS_INLINE void Interleave(const int8_t* panel, const uint16_t* offsets,
                                           Int* weights) {
    Int rows[kStepBytes];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kStepBytes; ++i) {
      rows[i] = Isa::Load(panel + size_t{offsets[i]} * kListOffsetUnit);
      if (kVectors > 2) Isa::Pin(rows[i]);
    }
    Int first = _mm512_unpacklo_epi8(rows[0], rows[1]),
        last = _mm512_unpacklo_epi8(rows[2], rows[3]);
    weights[0] = _mm512_unpacklo_epi16(first, last),
    weights[1] = _mm512_unpackhi_epi16(first, last);
    first = _mm512_unpackhi_epi8(rows[0], rows[1]), last = _mm512_unpackhi_epi8(rows[2], rows[3]);
    weights[2] = _mm512_unpacklo_epi16(first, last),
    weights[3] = _mm512_unpackhi_epi16(first, last);
  }

  template <int kPixels, int kFetches>
  static GRAPHPRESS_INLINE void SumTile(const InputList& list, const int8_t* panel,
                                        const int32_t* initial_sums, Prefetcher& ahead, Int* sums) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) Isa::Pin(sums[i] = Isa::Load(initial_sums + i * kLanes));
    GRAPHPRESS_UNROLL
    for (int i = kVectors; i < kPixels * kVectors; ++i) sums[i] = sums[i % kVectors];
    const InputList held = list;
    const ptrdiff_t end = ptrdiff_t{held.steps} * kStepBytes;
    ptrdiff_t at = 0;
    do {
      ahead.Fetch<kFetches>();
      Int weights[4];
      Interleave(panel, held.offsets + at, weights);
      GRAPHPRESS_UNROLL
      for (int pixel = 0; pixel < kPixels; ++pixel) {
        const Int codes = Isa::BroadcastStep(held.codes[pixel] + at);
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          Isa::DotBytes(sums[pixel * kVectors + i], codes, weights[i]);
        }
      }
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) Isa::Pin(weights[i]);
    } while ((at += kStepBytes) != end);
  }
};

}  // namespace

inline namespace GRAPHPRESS_BUILD {

int ListLiveInputs(const ListTask& given) {
  // Where listing does not pay, one tile in so many is listed all the same, to see if it now does.
  constexpr int kTilesPerTrial = 16;
  const ListTask task = given;  // A copy, which the stores of codes cannot alias.
  const ptrdiff_t chunks =
      ptrdiff_t{task.tiles} * task.line_count * (task.lines->length + kWidth - 1) / kWidth;
  const ptrdiff_t pace = task.prefetch_bytes / (2 * chunks);
  Prefetcher ahead = {reinterpret_cast<const char*>(task.next_weights), pace < 64 ? pace : 64};
  uint8_t* room = task.room;
  int steps = 0;
  for (int tile = 0, unlisted = 0; tile < task.tiles; ++tile) {
    InputList& list = task.lists[tile];
    const ptrdiff_t* corners = task.corners + tile * kListPixels;
    if (unlisted) {
      --unlisted;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kListPixels; ++i) list.codes[i] = task.input + corners[i];
      list.offsets = task.all_offsets;
      steps += list.steps = (task.lines->length + kStepBytes - 1) / kStepBytes;
      continue;
    }
    uint64_t padded[kListPixels], any_padded = 0;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kListPixels; ++i) {
      any_padded |= padded[i] = task.padded_taps ? task.padded_taps[tile * kListPixels + i] : 0;
    }
    const Segment* segments = any_padded ? task.taps : task.lines;
    ListWriter writer(room, task.pitch);
    for (int j = 0, count = any_padded ? task.tap_count : task.line_count; j < count; ++j) {
      const uint8_t* starts[kListPixels];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kListPixels; ++i) {
        starts[i] =
            padded[i] >> j & 1 ? task.padding : task.input + (corners[i] + segments[j].offset);
      }
      writer.Add(starts, segments[j], ahead);
    }
    writer.Finish(list);
    steps += list.steps, room += (kListPixels + 2) * task.pitch;
    if (task.all_offsets && list.steps > task.most_live_steps) unlisted = kTilesPerTrial - 1;
  }
  // A product's scattered reads would wait for each line.
  ahead.pace = kWidth;
  while (ahead.next < reinterpret_cast<const char*>(task.next_weights) + task.prefetch_bytes)
    ahead.Fetch();
  return steps;
}

void MultiplyLists(const SparseTask& task) { ListMultiplier<Isa::kGemmVectors>::Run(task); }

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

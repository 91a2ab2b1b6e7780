// A convolution that skips the inputs that are zero in a tile of a few adjacent pixels.
//
// Each tile's other inputs are copied into a list, which then serves every panel. That also gathers
// the windows, and drops the padding if its code is zero.

#include "tools/engine/layers/convolution_executions.h"
#include "tools/engine/layers/tiling.h"
#include "tools/kernels/sparse_kernels.h"

namespace graphpress {
namespace {

constexpr int kLeastBlockLists = 20, kBandRows = 3;
// Listing an input costs about this share of multiplying it by one panel.
constexpr float kListingCost = 0.2;

// Where the windows of the tiles' pixels lie, and their results.
class TileTable {
 public:
  // It goes through an image in bands of rows, and through each band column by column. A tile is
  // then mostly a rectangle, whose pixels share more zeros than those of a row.
  TileTable(const Window& window, int outputs) : window_(window), outputs_(outputs) {
    for (int image = 0; image < window.batch; ++image) {
      for (int top = 0; top < window.y.output; top += kBandRows) {
        for (int x = 0; x < window.x.output; ++x) {
          for (int y = top; y < std::min(top + kBandRows, window.y.output); ++y) Add(image, y, x);
        }
      }
    }
    // The last pixel fills the last tile, and so is computed more than once.
    while (corners.size() % kListPixels)
      Add(window.batch - 1, window.y.output - 1, window.x.output - 1);
  }

  Table<ptrdiff_t> corners, output_offsets;
  Table<uint64_t> padded_taps;

 private:
  void Add(ptrdiff_t image, int y, int x) {
    const Axis &down = window_.y, &across = window_.x;
    const int64_t top = down.FirstInput(y), left = across.FirstInput(x);
    corners.push_back(((image * down.input + top) * across.input + left) * window_.channels);
    output_offsets.push_back(((image * down.output + y) * across.output + x) * outputs_);
    if (!window_.IsPadded()) return;
    uint64_t& mask = padded_taps.emplace_back();
    for (int tap = 0; tap < down.taps * across.taps; ++tap) {
      const int64_t row = top + int64_t{tap / across.taps} * down.dilation;
      const int64_t column = left + int64_t{tap % across.taps} * across.dilation;
      mask |= uint64_t{row < 0 || row >= down.input || column < 0 || column >= across.input} << tap;
    }
  }

  Window window_;
  int outputs_;
};

// Cuts a window into segments of `joined` taps.
std::vector<Segment> SegmentsOf(const Window& window, int row_pitch, int joined) {
  std::vector<Segment> segments;
  for (int y = 0; y < window.y.taps; ++y) {
    for (int x = 0; x < window.x.taps; x += joined) {
      const int64_t pixel =
          int64_t{y} * window.y.dilation * window.x.input + int64_t{x} * window.x.dilation;
      segments.push_back({ptrdiff_t(pixel * window.channels), y * row_pitch + x * window.channels,
                          joined * window.channels});
    }
  }
  return segments;
}

// A pointwise layer's window is one long row, which hides the pixels that are neighbours.
Window WindowOverImages(const ConvolutionJob& job) {
  return job.window.IsPointwise() && job.input.shape.size() == 4 ? Window().Over(job.input.shape)
                                                                 : job.window;
}

class SparseExecution {
 public:
  explicit SparseExecution(ConvolutionJob job)
      : job_(std::move(job)),
        window_(WindowOverImages(job_)),
        table_(window_, job_.outputs),
        taps_(SegmentsOf(window_, job_.filter.row_pitch(), 1)),
        lines_(SegmentsOf(window_, job_.filter.row_pitch(),
                          window_.x.dilation == 1 ? window_.x.taps : 1)),
        depth_(job_.filter.steps() * kStepBytes),
        // An odd count of lines spreads the arrays over the cache's sets.
        pitch_(RoundUp(depth_ + kListOverrun, kCacheLineBytes) | kCacheLineBytes),
        list_bytes_((kListPixels + sizeof(uint16_t)) * pitch_),
        // A list fills about half of its room.
        tiling_({DivideUp(job_.Pixels(), kListPixels), list_bytes_ / 2 + kListPixels * job_.outputs,
                 static_cast<int>(job_.filter.panels().size()), job_.filter.bytes(),
                 GemmCycles(job_), kLeastBlockLists, 1, true},
                job_.threads),
        all_offsets_(lines_.size() == 1 && !window_.IsPadded() ? depth_ : 0),
        padding_(window_.IsPadded() ? window_.channels + kOverreadBytes : 0) {
    for (size_t i = 0; i < all_offsets_.size(); ++i) all_offsets_[i] = i * kListOffsetPerInput;
  }

  size_t scratch_bytes() const {
    return Tiling::ScratchBytes(tiling_.max_rows() * (list_bytes_ + sizeof(InputList)));
  }

  void operator()(const Workers& workers) {
    const Epilogue epilogue = job_.epilogue.Current();
    const uint8_t zero_point = job_.epilogue.input_zero_point();
    if (!padding_.empty() && padding_[0] != zero_point) {
      std::fill(padding_.begin(), padding_.end(), zero_point);
    }
    tiling_.ForEach(workers, [&](const Tiling::Task& task, int& steps, uint8_t* scratch) {
      const auto lists = reinterpret_cast<InputList*>(scratch + task.rows * list_bytes_);
      const bool prefetches = job_.Prefetches(task.first_row);
      const ptrdiff_t panel_bytes = ptrdiff_t{depth_} * kMaxPanelChannels;
      const ptrdiff_t prefetch_bytes = prefetches ? panel_bytes : 0;
      const int64_t first = task.first_row * kListPixels;
      const int pixels = std::min<int64_t>(task.rows * kListPixels, job_.Pixels() - first);
      if (steps < 0) steps = List(task, scratch, lists, prefetch_bytes);
      for (int i = task.first_panel; i < task.end_panel; ++i) {
        const PackedFilter::PlacedPanel& placed = job_.filter.panels()[i];
        const Panel& panel = placed.panel;
        job_.kernels.multiply_lists(
            {lists, pixels, steps, &table_.output_offsets[first], panel.weights, prefetch_bytes,
             panel.weights + panel_bytes, panel.channels,
             Advance(epilogue, placed.first_channel, placed.first_channel)});
      }
    });
  }

 private:
  int List(const Tiling::Task& task, uint8_t* room, InputList* lists,
           ptrdiff_t prefetch_bytes) const {
    const int64_t first = task.first_row * kListPixels;
    const auto& panels = job_.filter.panels();
    return job_.kernels.list_inputs(
        {job_.input.As<uint8_t>(), &table_.corners[first], task.rows, lines_.data(), taps_.data(),
         int(lines_.size()), int(taps_.size()),
         padding_.empty() ? nullptr : &table_.padded_taps[first], padding_.data(),
         all_offsets_.empty() ? nullptr : all_offsets_.data(),
         int(job_.filter.steps() * (1 - kListingCost / panels.size())), room, pitch_, lists,
         panels[task.first_panel].panel.weights, prefetch_bytes});
  }

  ConvolutionJob job_;
  Window window_;
  TileTable table_;
  std::vector<Segment> taps_, lines_;
  int depth_;
  ptrdiff_t pitch_, list_bytes_;
  Tiling tiling_;
  std::vector<uint16_t> all_offsets_;
  std::vector<uint8_t> padding_;
};

}  // namespace

Execution MakeSparseExecution(ConvolutionJob job) {
  SparseExecution execution(std::move(job));
  const size_t scratch_bytes = execution.scratch_bytes();
  return {std::move(execution), scratch_bytes};
}

}  // namespace graphpress

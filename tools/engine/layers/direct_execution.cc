// A convolution that reads its windows in place, and skips the taps that fall on padding.
//
// Output pixels are sorted into zones: rectangles in which the same taps lie inside the image.
// A border's windows are gathered where padding is not the code zero, where a tap is not whole
// steps, or where its zones are too small to fill tiles. With groups, or a dilation along the row,
// each tap is a piece of its own.

#include "tools/engine/layers/convolution_executions.h"
#include "tools/engine/layers/copying.h"
#include "tools/engine/layers/tiling.h"

namespace graphpress {
namespace {

constexpr int kLeastBlockPixels = 48;

// Adjacent outputs along one axis, whose taps [first_tap, end_tap) lie inside the input.
struct Band {
  int taps() const { return end_tap - first_tap; }

  int first, count;
  int first_tap, end_tap;
};

Table<Band> BandsOf(const Axis& axis) {
  Table<Band> bands;
  for (int output = 0; output < axis.output; ++output) {
    const auto taps_before = [&](int64_t limit) -> int {
      const int64_t distance = std::max<int64_t>(limit - axis.FirstInput(output), 0);
      return std::min<int64_t>(DivideUp(distance, axis.dilation), axis.taps);
    };
    const int first = taps_before(0), end = taps_before(axis.input);
    if (bands.empty() || bands.back().first_tap != first || bands.back().end_tap != end) {
      bands.push_back({output, 0, first, end});
    }
    ++bands.back().count;
  }
  return bands;
}

// It covers the same pixels of every image.
struct Zone {
  Band y, x;
  int64_t first, end;  // Among the pixels of all zones.
};

Table<Zone> ZonesOf(const Window& window) {
  Table<Zone> zones;
  const Table<Band> across = BandsOf(window.x);
  int64_t first = 0;
  for (const Band& y : BandsOf(window.y)) {
    for (const Band& x : across) {
      zones.push_back({y, x, first, first + int64_t{window.batch} * y.count * x.count});
      first = zones.back().end;
    }
  }
  return zones;
}

bool IsBorder(const Zone& zone, const Window& window) {
  return zone.x.taps() < window.x.taps || zone.y.taps() < window.y.taps;
}

// A zone of few pixels waits for its multiplies. Gathered, the border's zones share their tiles.
bool GatheringGains(const ConvolutionJob& job, const Table<Zone>& zones) {
  constexpr float kLeastBusySums = 8, kCostOfCopy = 1;  // In multiplies, for each step.
  const auto& panels = job.filter.panels();
  const float vectors = DivideUp(panels[0].panel.channels, job.kernels.gemm_tile.lanes);
  float in_place = 0, gathered = 2 * kLeastBusySums;
  for (const Zone& zone : zones) {
    if (!IsBorder(zone, job.window)) continue;
    const float pixels = zone.end - zone.first;
    in_place += std::max(pixels * vectors, kLeastBusySums) * zone.y.taps() / job.window.y.taps *
                zone.x.taps() / job.window.x.taps;
    gathered += pixels * (vectors + kCostOfCopy * job.groups / panels.size());
  }
  return gathered < in_place;
}

class DirectExecution {
 public:
  explicit DirectExecution(ConvolutionJob job)
      : job_(std::move(job)),
        zones_(ZonesOf(job_.window)),
        has_small_zones_(GatheringGains(job_, zones_)),
        has_pieces_(!ReadsInPlace(job_)),
        group_inputs_(job_.window.channels / job_.groups),
        group_bytes_(RoundUp(int64_t{job_.filter.steps()} * kStepBytes, kCacheLineBytes)),
        window_bytes_(job_.groups * group_bytes_),
        masks_per_pixel_(has_pieces_ ? 0 : MasksPerWindow(job_, job_.window.y.taps, FilterPitch())),
        tiling_({job_.Pixels(), int64_t{job_.window.channels} * job_.window.x.stride + job_.outputs,
                 static_cast<int>(job_.filter.panels().size()), job_.filter.bytes(),
                 GemmCycles(job_), kLeastBlockPixels, job_.kernels.gemm_tile.rows},
                job_.threads) {}

  size_t scratch_bytes() const {
    const int64_t gathered = job_.window.IsPadded() ? window_bytes_ : 0;
    return Tiling::ScratchBytes(tiling_.max_rows() *
                                (2 * sizeof(ptrdiff_t) + sizeof(LiveSteps) +
                                 masks_per_pixel_ * sizeof(StepMask) + gathered));
  }

  void operator()(const Workers& workers) {
    const Epilogue epilogue = job_.epilogue.Current();
    tiling_.ForEach(workers, [&](const Tiling::Task& task, int& prepared, uint8_t* scratch) {
      const auto masks = reinterpret_cast<StepMask*>(scratch);
      const auto live = reinterpret_cast<LiveSteps*>(masks + masks_per_pixel_ * task.rows);
      const auto offsets = reinterpret_cast<ptrdiff_t*>(live + task.rows);
      const Block block = {masks, live, offsets, offsets + task.rows,
                           reinterpret_cast<uint8_t*>(offsets + 2 * task.rows)};
      if (prepared < 0) {
        ForEachZone(task, false, [&](const Zone& zone, int row, int count) {
          Locate(zone, task.first_row + row - zone.first, row, count, block);
        });
        ForEachZone(task, true, [&](const Zone& zone, int row, int count) {
          block.live[row] = FindLiveSteps(zone, row, count, block);
        });
      }
      prepared = 0;
      for (int panel = task.first_panel; panel < task.end_panel; ++panel) {
        Multiply(task, job_.filter.panels()[panel], block, epilogue);
      }
    });
  }

 private:
  // A task's scratch memory, with an entry for each of its pixels.
  struct Block {
    StepMask* masks;
    LiveSteps* live;  // At the first row of each zone, or of joined ones.
    ptrdiff_t *input_offsets, *output_offsets;
    uint8_t* gathered;
  };

  // Calls visit(zone, row, count) for the task's rows that lie in each zone. Once they are
  // gathered, adjacent zones are alike, and may be joined.
  template <typename Visit>
  void ForEachZone(const Tiling::Task& task, bool joins_gathered, const Visit& visit) const {
    auto zone = std::partition_point(zones_.begin(), zones_.end(),
                                     [&](const Zone& zone) { return zone.end <= task.first_row; });
    const int64_t end = task.first_row + task.rows;
    for (int row = 0, count; row < task.rows; row += count, ++zone) {
      while (joins_gathered && zone->end < end && IsGathered(*zone) && IsGathered(zone[1])) ++zone;
      count = std::min(zone->end, end) - task.first_row - row;
      visit(*zone, row, count);
    }
  }

  bool IsGathered(const Zone& zone) const {
    if (!IsBorder(zone, job_.window)) return false;
    const bool is_narrow = zone.x.taps() < job_.window.x.taps;
    return has_small_zones_ || job_.epilogue.input_zero_point() || !zone.y.taps() ||
           !zone.x.taps() || (is_narrow && job_.window.channels % kStepBytes);
  }

  ptrdiff_t InputPitch() const {
    return ptrdiff_t{job_.window.y.dilation} * job_.window.x.input * job_.window.channels;
  }

  ptrdiff_t TapPitch() const { return ptrdiff_t{job_.window.x.dilation} * job_.window.channels; }

  // Fills in a block's rows from `row` on, with `count` of a zone's pixels from `first` on.
  void Locate(const Zone& zone, int first, int row, int count, const Block& block) const {
    const Axis &down = job_.window.y, &across = job_.window.x;
    const ptrdiff_t channels = job_.window.channels, outputs = job_.outputs;
    const ptrdiff_t advance = across.stride * channels;
    ptrdiff_t *inputs = block.input_offsets + row, *results = block.output_offsets + row;
    int x = first % zone.x.count, y = first / zone.x.count % zone.y.count;
    ptrdiff_t image = first / zone.x.count / zone.y.count;
    for (int done = 0, length; done < count; done += length, x = 0) {
      length = std::min(count - done, zone.x.count - x);
      const ptrdiff_t top =
          down.FirstInput(zone.y.first + y) + ptrdiff_t{zone.y.first_tap} * down.dilation;
      const ptrdiff_t left =
          across.FirstInput(zone.x.first + x) + ptrdiff_t{zone.x.first_tap} * across.dilation;
      const ptrdiff_t input = ((image * down.input + top) * across.input + left) * channels;
      const ptrdiff_t output =
          ((image * down.output + zone.y.first + y) * across.output + zone.x.first + x) * outputs;
      for (int i = 0; i < length; ++i) inputs[done + i] = input + i * advance;
      for (int i = 0; i < length; ++i) results[done + i] = output + i * outputs;
      if (++y == zone.y.count) y = 0, ++image;
    }
    if (IsGathered(zone)) Gather(zone, row, count, block);
  }

  void Gather(const Zone& zone, int first_row, int count, const Block& block) const {
    std::memset(block.gathered + first_row * window_bytes_, job_.epilogue.input_zero_point(),
                count * window_bytes_);
    const ptrdiff_t pitch = job_.filter.row_pitch();
    for (int row = first_row; row < first_row + count; ++row) {
      uint8_t* to = block.gathered + row * window_bytes_ + zone.y.first_tap * pitch +
                    zone.x.first_tap * group_inputs_;
      for (int y = 0; zone.x.taps() && y < zone.y.taps(); ++y) {
        GatherLine(job_.input.As<uint8_t>() + block.input_offsets[row] + y * InputPitch(),
                   zone.x.taps(), to + y * pitch);
      }
      block.input_offsets[row] = row * window_bytes_;
    }
  }

  void GatherLine(const uint8_t* from, int taps, uint8_t* to) const {
    if (!has_pieces_) return void(std::memcpy(to, from, taps * group_inputs_));
    for (int x = 0; x < taps; ++x) {
      CopyRows(from + x * TapPitch(), group_inputs_, job_.groups, to + x * group_inputs_,
               group_bytes_);
    }
  }

  int FilterPitch() const { return job_.filter.row_pitch() / kStepBytes; }

  Windows WindowsOf(const Zone& zone, int row, int count, const Block& block, int group) const {
    const ptrdiff_t* offsets = block.input_offsets + row;
    if (IsGathered(zone))
      return {
          block.gathered + group * group_bytes_, offsets, 0, count, 1, job_.filter.steps(), 0, 0};
    const int pieces = has_pieces_ ? zone.x.taps() : 1;
    const int steps = DivideUp(zone.x.taps() / pieces * group_inputs_, kStepBytes);
    return {job_.input.As<uint8_t>() + group * group_inputs_,
            offsets,
            0,
            count,
            zone.y.taps(),
            steps,
            InputPitch(),
            FilterPitch(),
            pieces,
            TapPitch()};
  }

  LiveSteps FindLiveSteps(const Zone& zone, int row, int count, const Block& block) const {
    if (!masks_per_pixel_ || job_.epilogue.input_zero_point()) return {};
    return job_.kernels.find_live_steps(WindowsOf(zone, row, count, block, 0),
                                        block.masks + row * masks_per_pixel_);
  }

  void Multiply(const Tiling::Task& task, const PackedFilter::PlacedPanel& placed,
                const Block& block, const Epilogue& layer_epilogue) const {
    const Panel& panel = placed.panel;
    const Epilogue epilogue = Advance(layer_epilogue, placed.first_channel, placed.first_channel);
    const ptrdiff_t step_bytes = RoundUp(panel.channels, job_.kernels.gemm_tile.lanes) * kStepBytes;
    const ptrdiff_t panel_bytes = panel.steps * step_bytes;
    const bool prefetches = job_.Prefetches(task.first_row);
    const ptrdiff_t share = prefetches ? DivideUp(panel_bytes, task.rows) : 0;
    ForEachZone(task, true, [&](const Zone& zone, int row, int count) {
      const int first_step = IsGathered(zone) ? 0
                                              : zone.y.first_tap * FilterPitch() +
                                                    zone.x.first_tap * group_inputs_ / kStepBytes;
      job_.kernels.direct({WindowsOf(zone, row, count, block, placed.group),
                           block.output_offsets + row,
                           panel.weights + first_step * step_bytes,
                           panel.channels,
                           {panel.weights + panel_bytes + row * share, count * share},
                           epilogue,
                           block.live[row]});
    });
  }

  ConvolutionJob job_;
  Table<Zone> zones_;
  bool has_small_zones_, has_pieces_;
  ptrdiff_t group_inputs_;
  ptrdiff_t group_bytes_, window_bytes_;  // Of a gathered window.
  ptrdiff_t masks_per_pixel_;
  Tiling tiling_;
};

}  // namespace

bool AllowsDirect(const ConvolutionJob& job) {
  // A copy that several panels share costs little, and lets the product skip zeros.
  const bool suits_pieces = job.window.channels / job.groups % kStepBytes == 0 &&
                            job.outputs / job.groups <= kMaxPanelChannels;
  return job.kernels.direct && (ReadsInPlace(job) || suits_pieces) && !job.window.IsPointwise();
}

Execution MakeDirectExecution(ConvolutionJob job) {
  DirectExecution execution(std::move(job));
  const size_t scratch_bytes = execution.scratch_bytes();
  return {std::move(execution), scratch_bytes};
}

}  // namespace graphpress

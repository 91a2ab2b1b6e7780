// A convolution of a few steps, such as an RGB stem, or of few outputs. The kernel takes evenly
// spaced windows: part of an output row, or of the whole batch if the layer is pointwise. Padded
// input is copied first.

#include "tools/engine/layers/convolution_executions.h"
#include "tools/engine/layers/gather.h"

namespace graphpress {
namespace {

// What a task reads and writes stays in the first-level cache, while each panel passes over it.
constexpr int64_t kTaskBytes = 24 << 10;
constexpr int kPixelMultiple = 8;
// A thread that would get less work than this is left idle.
constexpr float kLeastShareCycles = 4000;

int LineSteps(const ConvolutionJob& job) { return job.filter.row_pitch() / kStepBytes; }

ShallowKernel* FindKernel(const ConvolutionJob& job) {
  return job.kernels.shallow_kernel(job.window.y.taps, job.window.x.taps * job.window.channels);
}

// With fewer steps or channels, sorting the rows costs more than summing in int16 saves.
bool RepaysSorting(const ConvolutionJob& job) {
  constexpr int kLeastSteps = 4, kLeastChannels = 64;
  return job.filter.safe_squared_norm() && job.window.y.taps == 1 &&
         job.filter.steps() >= kLeastSteps && job.outputs >= kLeastChannels;
}

class ShallowExecution {
 public:
  // The kernel needs at least `least_columns` windows.
  ShallowExecution(ConvolutionJob job, ShallowKernel* kernel, int least_columns)
      : job_(std::move(job)), kernel_(kernel) {
    const Axis &y = job_.window.y, &x = job_.window.x;
    const int64_t pixel_bytes = int64_t{job_.window.channels} * x.stride + job_.outputs;
    const int64_t pixels = DivideUp(kTaskBytes, pixel_bytes);
    columns_ = RoundUp(DivideUp(x.output, DivideUp(x.output, pixels)),
                       std::max(kPixelMultiple, least_columns));
    across_ = (x.output - least_columns) / columns_ + 1;
    const int most_columns = std::max(columns_, x.output - (across_ - 1) * columns_);
    const int64_t busy = std::clamp<float>(GemmCycles(job_) / kLeastShareCycles, 1, job_.threads);
    const int64_t sharers = DivideUp(busy, int64_t{job_.window.batch} * across_);
    const int64_t bands = DivideUp(y.output, std::max<int64_t>(pixels / columns_, 1));
    down_ = std::min<int64_t>(RoundUp(bands, sharers), y.output);
    patch_pitch_ =
        job_.window.IsPadded() ? ElementCount({x.Extent(most_columns), job_.window.channels}) : 0;
    indices_ = RepaysSorting(job_) ? 2 * (most_columns + kSortedAtOnce) : 0;
  }

  size_t scratch_bytes() const {
    const int64_t rows = job_.window.y.Extent(DivideUp(job_.window.y.output, down_));
    return indices_ * sizeof(uint32_t) + ElementCount({rows, patch_pitch_}) + kCopyOverrunBytes;
  }

  void operator()(const Workers& workers) {
    const Epilogue epilogue = job_.epilogue.Current();
    workers.ForEach(job_.window.batch * down_ * across_, [&](int task, uint8_t* scratch) {
      RunTask(task / across_ / down_, task / across_ % down_, task % across_, epilogue, scratch);
    });
  }

 private:
  void RunTask(int image, int64_t band, int part, const Epilogue& epilogue,
               uint8_t* scratch) const {
    uint32_t* indices = reinterpret_cast<uint32_t*>(scratch);
    uint8_t* patch = scratch + indices_ * sizeof(uint32_t);
    SortedRows sorted = {indices, indices + indices_ / 2, 0, job_.epilogue.input_zero_point()};
    const Window& window = job_.window;
    const Axis &y = window.y, &x = window.x;
    const int top = band * y.output / down_, rows = (band + 1) * y.output / down_ - top;
    const int left = part * columns_, columns = part + 1 < across_ ? columns_ : x.output - left;
    const ptrdiff_t channels = window.channels;
    const ptrdiff_t pitch = patch_pitch_ ? patch_pitch_ : x.input * channels;
    // Without a zero point, the inputs come from a ReLU, and few rows of those are small.
    const bool sorts = indices_ && sorted.zero_point && columns >= kSortedAtOnce;
    const uint8_t* input = patch;
    if (patch_pitch_) {
      CopyPatch(window, job_.input.As<uint8_t>(),
                {image, y.FirstInput(top), static_cast<int>(y.Extent(rows)), x.FirstInput(left),
                 static_cast<int>(x.Extent(columns))},
                sorted.zero_point, patch, pitch);
    } else {
      input = job_.input.As<uint8_t>() + (ptrdiff_t{image} * y.input + y.FirstInput(top)) * pitch +
              x.FirstInput(left) * channels;
    }
    for (int row = 0; row < rows; ++row) {
      const Windows windows = {input + ptrdiff_t{row} * y.stride * pitch,
                               nullptr,
                               x.stride * channels,
                               columns,
                               y.taps,
                               LineSteps(job_),
                               y.dilation * pitch,
                               LineSteps(job_)};
      if (sorts) {
        job_.kernels.sort_rows({windows.input, windows.stride, columns}, windows.line_steps,
                               job_.filter.safe_squared_norm(), sorted);
      }
      const ptrdiff_t pixel = (ptrdiff_t{image} * y.output + top + row) * x.output + left;
      for (const PackedFilter::PlacedPanel& placed : job_.filter.panels()) {
        const int channel = placed.first_channel;
        kernel_({windows, placed.panel, Advance(epilogue, channel, pixel * job_.outputs + channel),
                 job_.outputs, sorts ? &sorted : nullptr});
      }
    }
  }

  ConvolutionJob job_;
  ShallowKernel* kernel_;
  int columns_;        // Of a task's output pixels. The last task of a row takes all that are left.
  int down_, across_;  // Tasks.
  ptrdiff_t patch_pitch_;
  int indices_;  // The room for sorted rows, or 0.
};

Execution MakeWithKernel(ConvolutionJob job, ShallowKernel* kernel, int least_columns) {
  ShallowExecution execution(std::move(job), kernel, least_columns);
  const size_t scratch_bytes = execution.scratch_bytes();
  return {std::move(execution), scratch_bytes};
}

}  // namespace

bool AllowsShallow(const ConvolutionJob& job) {
  // With fewer pixels in a row, loading the weights into registers would not be repaid.
  constexpr int kLeastColumns = 16;
  const auto& panels = job.filter.panels();
  const bool has_extra_steps = std::any_of(
      panels.begin(), panels.end(), [](const auto& placed) { return placed.panel.extra_steps; });
  return job.kernels.shallow_kernel && job.filter.row_pitch() % kStepBytes == 0 &&
         !has_extra_steps && ReadsInPlace(job) && !job.epilogue.has_residual() &&
         job.window.x.output >= kLeastColumns && FindKernel(job);
}

Execution MakeShallowExecution(ConvolutionJob job) {
  ShallowKernel* kernel = FindKernel(job);
  return MakeWithKernel(std::move(job), kernel, 1);
}

bool AllowsFewOutputs(const ConvolutionJob& job) {
  const Axis& x = job.window.x;
  return job.kernels.few_outputs && ReadsInPlace(job) && x.taps == kFewOutputsTaps &&
         x.stride == 1 && x.output >= kFewOutputsLeastPixels &&
         job.window.channels % kStepBytes == 0 && job.outputs <= kFewOutputs;
}

Execution MakeFewOutputsExecution(ConvolutionJob job) {
  ShallowKernel* kernel = job.kernels.few_outputs;
  return MakeWithKernel(std::move(job), kernel, kFewOutputsLeastPixels);
}

}  // namespace graphpress

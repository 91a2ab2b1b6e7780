// A convolution of a few steps, such as an RGB stem. The kernel takes evenly spaced windows: part
// of an output row, or of the whole batch if the layer is pointwise. Padded input is copied first.

#include "tools/engine/layers/convolution_executions.h"
#include "tools/engine/layers/gather.h"

namespace graphpress {
namespace {

// What a task reads and writes stays in the first-level cache, while each panel passes over it.
constexpr int64_t kTaskBytes = 24 << 10;
constexpr int kPixelMultiple = 4;

int LineSteps(const ConvolutionJob& job) { return job.filter.row_pitch() / kStepBytes; }

// With fewer steps or channels, sorting the rows costs more than summing in int16 saves.
bool RepaysSorting(const ConvolutionJob& job) {
  constexpr int kLeastSteps = 4, kLeastChannels = 64;
  return job.filter.safe_squared_norm() && job.window.y.taps == 1 &&
         job.filter.steps() >= kLeastSteps && job.outputs >= kLeastChannels;
}

class ShallowExecution {
 public:
  explicit ShallowExecution(ConvolutionJob job)
      : job_(std::move(job)),
        kernel_(job_.kernels.shallow_kernel(job_.window.y.taps, LineSteps(job_))) {
    const Axis &y = job_.window.y, &x = job_.window.x;
    const int64_t pixel_bytes = int64_t{job_.window.channels} * x.stride + job_.outputs;
    const int64_t pixels = DivideUp(kTaskBytes, pixel_bytes);
    columns_ = RoundUp(DivideUp(x.output, DivideUp(x.output, pixels)), kPixelMultiple);
    rows_ = std::clamp<int64_t>(pixels / columns_, 1, y.output);
    across_ = DivideUp(x.output, columns_), down_ = DivideUp(y.output, rows_);
    patch_pitch_ =
        job_.window.IsPadded() ? ElementCount({x.Extent(columns_), job_.window.channels}) : 0;
    indices_ = RepaysSorting(job_) ? 2 * (columns_ + kSortedAtOnce) : 0;
  }

  size_t scratch_bytes() const {
    return indices_ * sizeof(uint32_t) + ElementCount({job_.window.y.Extent(rows_), patch_pitch_}) +
           kCopyOverrunBytes;
  }

  void operator()(const Workers& workers) {
    const Epilogue epilogue = job_.epilogue.Current();
    workers.ForEach(job_.window.batch * down_ * across_, [&](int task, uint8_t* scratch) {
      RunTask(task / across_ / down_, task / across_ % down_ * rows_, task % across_ * columns_,
              epilogue, scratch);
    });
  }

 private:
  void RunTask(int image, int top, int left, const Epilogue& epilogue, uint8_t* scratch) const {
    uint32_t* indices = reinterpret_cast<uint32_t*>(scratch);
    uint8_t* patch = scratch + indices_ * sizeof(uint32_t);
    SortedRows sorted = {indices, indices + indices_ / 2, 0, job_.epilogue.input_zero_point()};
    const Window& window = job_.window;
    const Axis &y = window.y, &x = window.x;
    const int rows = std::min(rows_, y.output - top), columns = std::min(columns_, x.output - left);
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
  int rows_, columns_;  // Of a task's output pixels.
  int down_, across_;   // Tasks.
  ptrdiff_t patch_pitch_;
  int indices_;  // The room for sorted rows, or 0.
};

}  // namespace

bool AllowsShallow(const ConvolutionJob& job) {
  // With fewer pixels in a row, loading the weights into registers would not be repaid.
  constexpr int kLeastColumns = 16;
  const auto& panels = job.filter.panels();
  const bool has_extra_steps = std::any_of(
      panels.begin(), panels.end(), [](const auto& placed) { return placed.panel.extra_steps; });
  return job.kernels.shallow_kernel && job.filter.row_pitch() % kStepBytes == 0 &&
         !has_extra_steps && ReadsInPlace(job) && !job.epilogue.has_residual() &&
         job.window.x.output >= kLeastColumns &&
         job.kernels.shallow_kernel(job.window.y.taps, LineSteps(job));
}

Execution MakeShallowExecution(ConvolutionJob job) {
  ShallowExecution execution(std::move(job));
  const size_t scratch_bytes = execution.scratch_bytes();
  return {std::move(execution), scratch_bytes};
}

}  // namespace graphpress

// The slow path of a layer: it computes one sample in float, and rounds it to its own range.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_OUTLIER_EXECUTION_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_OUTLIER_EXECUTION_H_

#include <optional>
#include <set>

#include "tools/engine/layers/ranges.h"
#include "tools/engine/layers/sample_execution.h"

namespace graphpress {

inline bool HasOutliers(const Tensor* tensor) { return !tensor->outliers.by_part.empty(); }

struct OutlierSettings {
  std::unique_ptr<Layer> layer;
  CodeUse use;
  const Kernels& kernels;
  bool clips;          // The output's range is part of the model, as a FakeQuant's is.
  ChannelValues caps;  // Of an outlier's results. The output's range caps the others'.
  UsualCodes usual_codes;
  std::optional<InputBounds> bounds;
};

class OutlierExecution {
 public:
  // `samples` is 1 if the layer mixes them.
  OutlierExecution(const OutlierSettings& settings, const Inputs& inputs, Tensor& output,
                   int64_t samples, int threads);

  // The samples that read any outlier's codes.
  std::set<int64_t> ReadersOfOutliers() const;
  void Run(const Workers& workers, int64_t sample);
  // For a sample that the usual execution has computed: runs it if that execution clipped it badly.
  void RunIfClipped(const Workers& workers, int64_t sample);

 private:
  size_t OutputQuantizationSlot() const {
    return settings_.use == CodeUse::kWeighted ? 2 : inputs_.size() - 1;
  }
  // Those of an input's parts that a sample reads.
  std::pair<int64_t, int64_t> PartsOf(size_t input, int64_t sample) const;
  // Gives the execution each outlier's own quantization. Returns the last, or one that is not
  // finite.
  Quantization SetOperands(const Workers& workers, int64_t sample);
  Quantization OfPart(size_t input, int64_t part, const Quantization& usual) const;
  // Gives several parts one quantization, since a reshape has joined them or the layer mixes them.
  Quantization Merge(const Workers& workers, size_t input, const Quantization& usual);
  void ComputeFloats();
  Quantization Round(const Workers& workers, const Table<float>& values, char* codes) const;
  char* PlaceOf(int64_t sample) const;
  void Record(int64_t sample, const Quantization& own);

  const OutlierSettings& settings_;
  Inputs inputs_;
  Tensor& output_;
  int64_t samples_;
  bool finds_range_;
  SampleExecution execution_;
  Table<float> floats_;
  std::vector<Buffer> merged_;
};

// For codes that leave the engine, or whose samples are too unlike for a layer to mix.
void RefuseOutliers(const Tensor& codes);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_OUTLIER_EXECUTION_H_

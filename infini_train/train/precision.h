#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "infini_train/autograd/hooks.h"
#include "infini_train/core/profiler.h"

// Finds where a run's numbers first go wrong. docs/debugging.md is the manual.
namespace infini_train::train {

// A summary of an op's output or of an input's gradient.
struct TensorTrace {
  // Such as "h.0.attn: linear, output 0" or "h.0.attn: linear backward, gradient 1". A repeated one gets "
  // #2".
  std::string name;
  std::string shape;
  bool is_16_bit = false;
  int64_t non_finite = 0;  // These count in neither of the following.
  double norm = 0;
  // Each value is added, with a sign, to one of these, both picked at random by its index. The distance
  // between two tensors' sketches is then close to that between the tensors.
  std::array<double, 32> sketch{};
};

using PrecisionTrace = std::vector<TensorTrace>;

// Summarises the outputs and gradients of the ops that this thread records while it lives. That copies each
// to the host, so it is slow. It holds the thread's Profiler, for the names of the modules.
class PrecisionRecorder {
 public:
  PrecisionRecorder();

  const PrecisionTrace& trace() const { return trace_; }

 private:
  void Add(std::string_view op, std::string_view role, std::span<const Tensor> tensors, double unit);

  const Profiler profiler_;
  PrecisionTrace trace_;
  std::map<std::string, int> repeats_;
  std::optional<double> loss_gradient_;
  HookHandle forward_, backward_;
};

// A line of JSON for each tensor.
void SaveTrace(const PrecisionTrace& trace, const std::filesystem::path& path);
PrecisionTrace LoadTrace(const std::filesystem::path& path);

// Null if all values are finite.
const TensorTrace* FirstNonFinite(const PrecisionTrace& trace);

struct Comparison {
  struct Difference {
    std::string name;
    double error = 0;  // Relative to the larger norm. Infinite if the counts of non-finite values differ.
  };

  int64_t matched = 0;  // Tensors of one name and shape. Runs may fuse ops differently, and so have others.
  double tolerance = 0;
  std::optional<Difference> first_beyond;
  Difference largest;
};

// The default tolerance is 0.05 if either run has 16-bit tensors, and 0.001 otherwise.
Comparison Compare(const PrecisionTrace& trace, const PrecisionTrace& reference,
                   std::optional<double> tolerance = {});

}  // namespace infini_train::train

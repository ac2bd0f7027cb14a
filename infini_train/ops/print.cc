#include "infini_train/ops/print.h"

#include <cmath>
#include <ostream>

#include "infini_train/ops/copy.h"
#include "infini_train/ops/shape.h"

namespace infini_train {
namespace {

constexpr int64_t kMostPrinted = 1000;
constexpr int64_t kEdge = 3;
constexpr size_t kLineWidth = 100;
constexpr std::string_view kOpening = "tensor(";

// All in one style, so that the columns line up.
std::vector<std::string> FormatFloats(const std::vector<double>& values) {
  double largest = 0;
  double smallest = INFINITY;
  bool whole = true;
  for (double value : values) {
    if (!std::isfinite(value) || value == 0) continue;
    largest = std::max(largest, std::abs(value));
    smallest = std::min(smallest, std::abs(value));
    whole &= value == std::floor(value);
  }
  const bool scientific = largest >= 1e8 || smallest < 1e-4;
  std::vector<std::string> cells;
  cells.reserve(values.size());
  for (double value : values) {
    cells.push_back(std::isnan(value) ? "nan"
                    : scientific      ? fmt::format("{:.4e}", value)
                    : whole           ? fmt::format("{:.1f}", value)
                                      : fmt::format("{:.4f}", value));
  }
  return cells;
}

std::vector<std::string> FormatValues(const Tensor& x) {
  if (IsFloating(x.dtype())) return FormatFloats(x.ToVector<double>());
  std::vector<std::string> cells;
  for (int64_t value : x.ToVector<int64_t>())
    cells.push_back(x.dtype() == DType::kBool ? fmt::format("{}", value != 0) : std::to_string(value));
  return cells;
}

class Grid {
 public:
  explicit Grid(const Tensor& x) : whole_(x.shape()) {
    Tensor shown = x.Detach();
    for (int dim = 0; dim < x.rank(); ++dim) {
      if (x.numel() > kMostPrinted && x.size(dim) > 2 * kEdge)
        shown = Cat({Slice(shown, dim, 0, kEdge), Slice(shown, dim, -kEdge)}, dim);
    }
    shown_ = shown.shape();
    cells_ = FormatValues(Contiguous(shown));
    for (const std::string& cell : cells_) width_ = std::max(width_, cell.size());
  }

  // The next block of the dimensions from `dim` on.
  std::string Block(int dim = 0) {
    if (dim == shown_.rank()) return fmt::format("{:>{}}", cells_[next_++], width_);
    const size_t indent = kOpening.size() + dim + 1;
    const int depth = shown_.rank() - 1 - dim;
    const int64_t per_line = depth > 0 ? 1 : std::max<int64_t>((kLineWidth - indent) / (width_ + 2), 1);
    const std::string line_break = fmt::format(",{:\n<{}}{:{}}", "", std::max(depth, 1), "", indent);
    std::string text = "[";
    for (int64_t i = 0; i < shown_[dim]; ++i) {
      const std::string separator = i % per_line == 0 ? line_break : ", ";
      if (i > 0) text += separator;
      if (i == kEdge && shown_[dim] < whole_[dim]) text.append("...").append(separator);
      text += Block(dim + 1);
    }
    return text + "]";
  }

 private:
  Shape whole_;
  Shape shown_;
  std::vector<std::string> cells_;
  size_t width_ = 0;
  size_t next_ = 0;
};

}  // namespace

std::string ToString(const Tensor& x) {
  if (!x.defined()) return "tensor(undefined)";
  const bool is_readable = x.device() != Device::Meta() && !IsFloat8(x.dtype());
  return fmt::format("{}{}, shape={}, dtype={}, device={}{})", kOpening,
                     x.numel() == 0 ? "[]"
                     : is_readable  ? Grid(x).Block()
                                    : "...",
                     x.shape(), x.dtype(), x.device(), x.requires_grad() ? ", requires_grad" : "");
}

std::ostream& operator<<(std::ostream& out, const Tensor& x) { return out << ToString(x); }

}  // namespace infini_train

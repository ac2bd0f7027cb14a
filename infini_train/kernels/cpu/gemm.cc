// Each task makes one block of the product. For a slice of the depth at a time, it keeps the right factor in
// its second-level cache and takes the left one past it in bands of rows, fetching each during the one
// before.

#include "infini_train/kernels/cpu/gemm.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "infini_train/core/threads.h"
#include "infini_train/kernels/cpu/parallel.h"

namespace infini_train::kernels::cpu {
namespace {

constexpr int64_t kMostBlockRows = 1056;
// Fewer multiplications than this are not worth waking threads for.
constexpr int64_t kLeastSharedWork = 1 << 19;

// The smallest multiple of `step` of which `pieces` cover `size`.
int64_t PieceOf(int64_t size, int64_t pieces, int64_t step) { return RoundUp(CeilDiv(size, pieces), step); }

// The addresses of some matrices' cache lines, or of as many as fit.
class Lines {
 public:
  explicit Lines(Scratch& scratch) : first_(scratch.New<const void*>(kMost)), next_(first_) {}

  void Add(const Matrix& matrix) {
    matrix.ForEachCacheLine([&](const void* line) {
      if (next_ != first_ + kMost) *next_++ = line;
    });
  }
  std::span<const void* const> Take() { return {first_, std::exchange(next_, first_)}; }

 private:
  static constexpr int64_t kMost = 1 << 14;
  const void** const first_;
  const void** next_;
};

class BlockedProduct {
 public:
  BlockedProduct(const Multiplier& multiplier, const GemmArgs& args)
      : multiplier_(multiplier),
        args_(args),
        rows_(args.terms[0].a[0].rows),
        columns_(args.terms[0].b[0].columns / args.parts),
        band_(std::lcm(48, multiplier.tile_rows)) {
    const int64_t per_word = Strips::ValuesPerWord(multiplier.dtype);
    int64_t whole_depth = 0;
    for (const GemmArgs::Term& term : args.terms) {
      const int64_t depth = term.a[0].columns;
      const int64_t slice =
          PieceOf(depth, CeilDiv(depth, multiplier.block_depth * per_word), Strips::kDepthStep * per_word);
      for (int64_t first = 0; first < depth; first += slice)
        slices_.push_back({&term, first, std::min(slice, depth - first)});
      slice_depth_ = std::max(slice_depth_, slice);
      whole_depth += depth;
    }
    const int64_t fitting = multiplier.block_columns * multiplier.block_depth * per_word / slice_depth_;
    if (args.batch * rows_ * columns_ >= kLeastSharedWork / whole_depth) threads_ = ThreadCount();
    ChooseBlocks(std::min(fitting, GemmRun::kLongest) / args.parts);
  }

  void Run() const {
    ParallelFor(TaskCount(), threads_ > 1 ? 1 : TaskCount(), [&](int64_t begin, int64_t end) {
      for (int64_t task = begin; task < end; ++task) RunTask(task);
    });
  }

 private:
  struct Slice {
    const GemmArgs::Term* term;
    int64_t first;
    int64_t depth;
  };

  struct Block {
    int64_t batch, top, rows, left, columns;
  };

  // Large blocks fill their factors fewer times, and small ones keep more threads busy to the end.
  void ChooseBlocks(int64_t most_columns) {
    const int64_t step = multiplier_.tile_columns;
    const int64_t least_down = CeilDiv(rows_, kMostBlockRows);
    const int64_t least_across = CeilDiv(columns_, std::max(most_columns / step * step, step));
    double least_time = INFINITY;
    for (int64_t down = least_down; down < least_down + std::min<int64_t>(threads_, 32); ++down) {
      for (int64_t across = least_across; across < least_across + std::min<int64_t>(threads_, 16); ++across) {
        const int64_t rows = PieceOf(rows_, down, Multiplier::kPadding);
        const int64_t columns = PieceOf(columns_, across, step);
        const int64_t rounds =
            CeilDiv(args_.batch * CeilDiv(rows_, rows) * CeilDiv(columns_, columns), threads_);
        const int64_t width = columns * args_.parts;
        // The quarter of a round is for a thread that lags.
        const double time = (rounds + 0.25) * (rows * width + multiplier_.fill_cost * (rows + width));
        if (time < least_time)
          std::tie(least_time, block_rows_, block_columns_) = std::tuple(time, rows, columns);
      }
    }
  }

  int64_t TaskCount() const {
    return args_.batch * CeilDiv(rows_, block_rows_) * CeilDiv(columns_, block_columns_);
  }

  Block BlockOf(int64_t task) const {
    const int64_t across = CeilDiv(columns_, block_columns_), down = CeilDiv(rows_, block_rows_);
    const int64_t top = task / across % down * block_rows_, left = task % across * block_columns_;
    return {task / across / down, top, std::min(block_rows_, rows_ - top), left,
            std::min(block_columns_, columns_ - left)};
  }

  // The rows from `first` of a block of the product, or of the left factor.
  Matrix BandOf(const Matrices& matrices, const Block& block, int64_t first) const {
    return matrices[block.batch].Rows(block.top + first, std::min(band_, block.rows - first));
  }
  Matrix LeftOf(const Block& block, const Slice& slice, int64_t first) const {
    return BandOf(slice.term->a, block, first).Columns(slice.first, slice.depth);
  }
  Matrix RightOf(const Block& block, const Slice& slice, int part) const {
    const Matrix rows = slice.term->b[block.batch].Rows(slice.first, slice.depth);
    return rows.Columns(part * columns_ + block.left, block.columns);
  }

  // What to fetch while a band is multiplied: the next one, and the place of this one's results.
  void ListUpcoming(Lines& lines, const Block& block, const Slice& slice, int64_t first) const {
    const bool is_last = &slice == &slices_.back();
    if (first + band_ < block.rows) {
      lines.Add(LeftOf(block, slice, first + band_));
    } else if (!is_last) {
      lines.Add(LeftOf(block, *std::next(&slice), 0));
    }
    if (!is_last) return;
    for (const Matrices& touched : args_.touched)
      lines.Add(BandOf(touched, block, first).Columns(block.left, block.columns));
  }

  void RunTask(int64_t task) const {
    const Block block = BlockOf(task);
    const int64_t part_stride = RoundUp(block.columns, multiplier_.tile_columns);
    const int64_t width = part_stride * args_.parts;
    const bool keeps_sums = slices_.size() > 1;

    Scratch scratch;
    Strips left = multiplier_.NewLeft(scratch, std::min(band_, block.rows), slice_depth_);
    const Strips right = multiplier_.NewRight(scratch, slice_depth_, width);
    Lines upcoming(scratch);
    const Matrix sums = multiplier_.NewSums(scratch, keeps_sums ? block.rows : band_, width);

    for (const Slice& slice : slices_) {
      for (int part = 0; part < args_.parts; ++part)
        right.Columns(part * part_stride, block.columns).Fill(RightOf(block, slice, part));
      for (int64_t first = 0; first < block.rows; first += band_) {
        left.Fill(LeftOf(block, slice, first));
        ListUpcoming(upcoming, block, slice, first);
        const Matrix band = sums.Rows(keeps_sums ? first : 0, left.rows);
        multiplier_.multiply({band, left, right, &slice != &slices_.front(), upcoming.Take()});
        if (&slice != &slices_.back()) continue;
        for (int64_t i = 0; i < band.rows; ++i)
          args_.finish(
              {block.batch, block.top + first + i, block.left, block.columns, band.At(i).data, part_stride});
      }
    }
  }

  const Multiplier& multiplier_;
  const GemmArgs& args_;
  const int64_t rows_;
  const int64_t columns_;  // Of one part
  const int64_t band_;
  std::vector<Slice> slices_;
  int64_t slice_depth_ = 0;
  int64_t threads_ = 1;
  int64_t block_rows_ = 0;
  int64_t block_columns_ = 0;
};

}  // namespace

void Gemm(const Multiplier& multiplier, const GemmArgs& args) { BlockedProduct(multiplier, args).Run(); }

}  // namespace infini_train::kernels::cpu

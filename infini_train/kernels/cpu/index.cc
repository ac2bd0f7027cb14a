#include <atomic>
#include <cstring>

#include "infini_train/core/strided_loop.h"
#include "infini_train/kernels/cpu/general.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/general.h"

namespace infini_train::kernels::cpu {
namespace {

constexpr int64_t kIndexRun = 1024;

// Calls `move(table offset, values offset, count)` for runs of neighbouring pairs, which are single ones
// unless the index repeats. One thread takes all of a line along `dim`, in order, unless `any_order`.
template <typename Move>
void ForEachPair(std::string_view op, const IndexArgs& args, bool any_order, const Move& move) {
  const Shape& shape = args.index.shape();
  const int64_t steps = any_order ? 1 : shape[args.dim];
  const StridedLoop<3> loop(any_order ? shape : shape.With(args.dim, 1),
                            std::array{args.Origins(), args.values, args.index});
  const int64_t limit = args.table.size(args.dim);
  const int64_t table_step = args.table.stride(args.dim);
  const int64_t value_step = args.values.stride(args.dim);
  const int64_t index_step = args.index.stride(args.dim);
  const auto* index = args.index.data<int64_t>();
  // Neighbouring lines go together, unless each is itself a run of memory.
  const int64_t width = std::min(loop.columns, any_order ? kIndexRun : value_step == 1 ? 1 : kIndexRun / 16);
  const int64_t runs = CeilDiv(loop.columns, width);
  const bool repeats = loop.column_strides == std::array<int64_t, 3>{1, 1, 0};

  std::atomic<const int64_t*> outside = nullptr;
  const auto walk = [=, &outside](int64_t run) {
    const auto [table_stride, value_stride, index_stride] = loop.column_strides;
    const auto [table_start, value_start, index_start] = loop.RowOffsets(run / runs);
    const int64_t first = run % runs * width;
    const int64_t last = std::min(first + width, loop.columns);
    for (int64_t step = 0; step < steps; ++step) {
      for (int64_t i = first; i < last; ++i) {
        const int64_t& place = index[index_start + step * index_step + i * index_stride];
        if (place < 0 || place >= limit) return outside.store(&place);
        const int64_t in_table = table_start + place * table_step + i * table_stride;
        const int64_t in_values = value_start + step * value_step + i * value_stride;
        if (repeats) {
          move(in_table, in_values, last - first);
          break;
        }
        move(in_table, in_values, 1);
      }
    }
  };
  ParallelFor(loop.rows * runs, ChunkOf(width * steps), [&](int64_t begin, int64_t end) {
    const auto own = walk;  // A copy, which the compiler knows that stores leave alone.
    for (int64_t run = begin; run < end; ++run) own(run);
  });
  INFINI_CHECK(outside == nullptr, "[{}] index {} is outside dimension {} of {}", op, *outside, args.dim,
               args.table.shape());
}

void Gather(const IndexArgs& args) {
  ForEachType(TypeList<uint8_t, uint16_t, uint32_t, uint64_t>(), [&]<typename Word>() {
    if (SizeOf(args.table.dtype()) != sizeof(Word)) return;
    const auto* table = static_cast<const Word*>(args.table.data());
    auto* values = static_cast<Word*>(args.values.mutable_data());
    ForEachPair("gather", args, true, [=](int64_t from, int64_t to, int64_t count) {
      std::memcpy(values + to, table + from, count * sizeof(Word));
    });
  });
}

void Scatter(const IndexArgs& args, bool add) {
  DispatchDType(TypeList<float, double, int64_t>(), args.table.dtype(), "scatter", [&]<typename T>() {
    T* table = args.table.mutable_data<T>();
    const T* values = args.values.data<T>();
    ForEachPair("scatter", args, false, [=](int64_t to, int64_t from, int64_t count) {
      for (int64_t i = 0; i < count; ++i)
        table[to + i] = add ? table[to + i] + values[from + i] : values[from + i];
    });
  });
}

}  // namespace

void RegisterIndex() {
  gather.Register(DeviceType::kCpu, Gather);
  scatter.Register(DeviceType::kCpu, Scatter);
}

}  // namespace infini_train::kernels::cpu

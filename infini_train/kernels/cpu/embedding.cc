#include <cstring>

#include "infini_train/core/threads.h"
#include "infini_train/kernels/cpu/parallel.h"
#include "infini_train/kernels/cpu/register.h"
#include "infini_train/kernels/cpu/span.h"
#include "infini_train/kernels/kernels.h"

namespace infini_train::kernels::cpu {
namespace {

const int64_t* CheckedIds(const Tensor& ids, int64_t rows) {
  const auto* data = ids.data<int64_t>();
  for (int64_t id : std::span(data, ids.numel())) {
    INFINI_CHECK(id >= 0 && id < rows, "[embedding] id {} is outside the table's {} rows", id, rows);
  }
  return data;
}

void Embedding(const Tensor& out, const Tensor& table, const Tensor& id_tensor) {
  const int64_t* ids = CheckedIds(id_tensor, table.size(0));
  const int64_t width = table.size(1);
  const Operand from = Operand::Input(table);
  const Operand to = Operand::Output(out);
  ParallelFor(out.size(0), ChunkOf(width), [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      std::memcpy((to + i * width).data, (from + ids[i] * width).data, width * SizeOf(to.dtype));
    }
  });
}

// Threads take strips of columns, so repeated ids neither race nor change the order of additions.
void EmbeddingBackward(const Tensor& table_grad, const Tensor& grad, const Tensor& id_tensor) {
  constexpr int64_t kWidestStrip = 1024;
  const int64_t* ids = CheckedIds(id_tensor, table_grad.size(0));
  const int64_t count = grad.size(0);
  const int64_t width = grad.size(1);
  const int64_t strip = std::min(RoundUp(CeilDiv(width, ThreadCount()), 64), kWidestStrip);
  const Operand from = Operand::Input(grad);
  const Operand to = Operand::Output(table_grad);
  DispatchWide(table_grad.dtype(), "embedding_backward", [&]<typename T>() {
    ParallelFor(width, strip, [&](int64_t begin, int64_t end) {
      T buffers[2][kWidestStrip];
      for (int64_t i = 0; i < count; ++i) {
        const Operand row = to + (ids[i] * width + begin);
        const T* before = Load(row, end - begin, buffers[0]);
        const T* addend = Load(from + (i * width + begin), end - begin, buffers[1]);
        T* after = StoreTarget(row, buffers[0]);
        for (int64_t j = 0; j < end - begin; ++j) after[j] = before[j] + addend[j];
        Store(row, end - begin, after);
      }
    });
  });
}

}  // namespace

void RegisterEmbedding() {
  embedding.Register(DeviceType::kCpu, Embedding);
  embedding_backward.Register(DeviceType::kCpu, EmbeddingBackward);
}

}  // namespace infini_train::kernels::cpu

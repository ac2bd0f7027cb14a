#include "infini_train/parallel/agreement.h"

#include <vector>

namespace infini_train::parallel {

double Combine(const comm::ProcessGroup& ranks, double value, comm::Reduction reduction) {
  if (ranks.size() == 1) return value;
  const Tensor shared = Tensor::FromHost(&value, {}, DType::kFloat64);
  ranks.AllReduce(shared, reduction).Wait();
  return *shared.data<double>();
}

void CheckAgreement(const comm::ProcessGroup& ranks, std::string_view what, const std::string& value) {
  const std::vector<std::string> values = ranks.AllGatherBytes(value);
  for (int rank = 1; rank < ranks.size(); ++rank) {
    INFINI_CHECK(values[rank] == values[0], "the ranks disagree on {}: rank 0 has {}, and rank {} has {}",
                 what, values[0], rank, values[rank]);
  }
}

void Together(const comm::ProcessGroup& ranks, const std::function<void()>& action) {
  if (ranks.size() == 1) return action();
  std::string failure;
  try {
    action();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  for (const std::string& message : ranks.AllGatherBytes(failure))
    INFINI_CHECK(message.empty(), "{}", message);
}

}  // namespace infini_train::parallel

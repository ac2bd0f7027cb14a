#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "infini_train/comm/process_group.h"

// How the ranks' hosts come to the same decision. These are collective, and do not wait for a GPU.
namespace infini_train::parallel {

double Combine(const comm::ProcessGroup& ranks, double value,
               comm::Reduction reduction = comm::Reduction::kSum);

// Fails on all ranks unless they have the same `value` for the thing `what`.
void CheckAgreement(const comm::ProcessGroup& ranks, std::string_view what, const std::string& value);

// Runs `action`, which must not be collective. If it throws on any rank, every rank throws the first error.
void Together(const comm::ProcessGroup& ranks, const std::function<void()>& action);

// Likewise, but only rank 0 acts.
inline void OnFirstRank(const comm::ProcessGroup& ranks, const std::function<void()>& action) {
  Together(ranks, [&] {
    if (ranks.rank() == 0) action();
  });
}

}  // namespace infini_train::parallel

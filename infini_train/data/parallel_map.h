#pragma once

#include <exception>
#include <type_traits>
#include <vector>

namespace infini_train::data {

// `function` of each item, computed on all threads. If several throw, the first item's exception is the one
// that arrives, as in a serial loop.
template <typename Item, typename Function>
auto ParallelMap(const std::vector<Item>& items, const Function& function) {
  std::vector<std::invoke_result_t<Function, const Item&>> results(items.size());
  std::vector<std::exception_ptr> errors(items.size());
#pragma omp parallel for schedule(dynamic)
  for (size_t i = 0; i < items.size(); ++i) {
    try {
      results[i] = function(items[i]);
    } catch (...) {
      errors[i] = std::current_exception();
    }
  }
  for (const std::exception_ptr& error : errors) {
    if (error) std::rethrow_exception(error);
  }
  return results;
}

}  // namespace infini_train::data

#pragma once

#include <algorithm>

#include <fmt/core.h>

namespace infini_train {

// Base for the fmt::formatter of a type that has a ToString.
struct ToStringFormatter {
  constexpr auto parse(fmt::format_parse_context& context) const { return context.begin(); }

  template <typename T>
  auto format(const T& value, fmt::format_context& context) const {
    const auto text = ToString(value);
    return std::copy(text.begin(), text.end(), context.out());
  }
};

}  // namespace infini_train

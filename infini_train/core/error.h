#pragma once

#include <stdexcept>
#include <string>
#include <utility>

#include <fmt/core.h>
#if FMT_VERSION >= 110000
#include <fmt/format.h>  // fmt::format moved here.
#endif

namespace infini_train {

// A mistake that the caller can mend: a wrong shape, a bad file, a missing device.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

template <typename... Args>
[[noreturn]] void Fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace infini_train

// Throws an Error unless `condition` holds. The message's arguments are evaluated only on failure.
#define INFINI_CHECK(condition, ...) ((condition) ? void() : ::infini_train::Fail(__VA_ARGS__))

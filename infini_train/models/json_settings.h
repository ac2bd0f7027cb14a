#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <nlohmann/json.hpp>

#include "infini_train/core/error.h"
#include "infini_train/io/json.h"

// Internal to models/: it brings in all of nlohmann's header.
namespace infini_train::models {

// The settings in a JSON object, by type, with errors that name the file and the key. Null counts as absent.
class JsonSettings {
 public:
  JsonSettings(nlohmann::json object, std::string origin)
      : object_(std::move(object)), origin_(std::move(origin)) {
    INFINI_CHECK(object_.is_object(), "{} must be a JSON object", origin_);
  }

  const nlohmann::json& object() const { return object_; }
  const std::string& origin() const { return origin_; }
  const nlohmann::json& operator[](std::string_view key) const { return io::Field(object_, key); }

  // T is bool, int64_t, double or std::string.
  template <typename T>
  std::optional<T> Find(std::string_view key) const {
    const nlohmann::json& value = (*this)[key];
    if (value.is_null()) return std::nullopt;
    if constexpr (std::is_same_v<T, bool>) {
      Expect(value.is_boolean(), key, "true or false");
    } else if constexpr (std::is_same_v<T, std::string>) {
      Expect(value.is_string(), key, "a string");
    } else if constexpr (std::is_same_v<T, double>) {
      Expect(value.is_number(), key, "a number");
    } else {
      Expect(IsInt32(value), key, "a whole number below 2^31");
    }
    return value.get<T>();
  }

  template <typename T>
  T Get(std::string_view key) const {
    INFINI_CHECK(!(*this)[key].is_null(), "{} lacks the setting \"{}\"", origin_, key);
    return *Find<T>(key);
  }

  // Whether a setting is anything but null, false or empty.
  bool IsOn(std::string_view key) const { return !(*this)[key].empty() && (*this)[key] != false; }

  void Expect(bool holds, std::string_view key, std::string_view expected) const {
    INFINI_CHECK(holds, "{}: \"{}\" must be {}, not {}", origin_, key, expected, Shown(key));
  }
  void RefuseIf(bool unsupported, std::string_view key) const {
    INFINI_CHECK(!unsupported, "{}: the setting \"{}\": {} is not supported", origin_, key, Shown(key));
  }

  // Also written as 8192.0.
  static bool IsInt32(const nlohmann::json& value) {
    const double number = value.is_number() ? value.get<double>() : 0.5;
    return std::abs(number) <= std::numeric_limits<int32_t>::max() && number == std::trunc(number);
  }

 private:
  std::string Shown(std::string_view key) const {
    constexpr size_t kLongest = 80;
    const std::string text = (*this)[key].dump(-1, ' ', true);
    return text.size() > kLongest ? text.substr(0, kLongest) + "..." : text;
  }

  nlohmann::json object_;
  std::string origin_;
};

}  // namespace infini_train::models

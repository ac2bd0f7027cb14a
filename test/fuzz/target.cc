#include "test/fuzz/target.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "infini_train/core/allocator.h"
#include "infini_train/core/error.h"

namespace infini_train::fuzz {
namespace {

// clang-format off
constexpr std::array kOddValues = {
    "0", "1", "2", "-1", "0.5", "1e300", "-1e300", "65536", "16777215", "2147483647", "4294967296",
    "4503599627370496", "9223372036854775807", "-9223372036854775808", "18446744073709551615",
    "null", "true", "[]", "{}", "[[0]]", "0,4611686018427387904,4", R"("")", R"("..")", R"("\u0000")", R"("BOOL")"};
// clang-format on
constexpr std::array<int32_t, 8> kOddWords = {0, 1, 2, -1, 255, 1 << 15, INT32_MAX, INT32_MIN};

// The number, string or word of JSON that starts first at or after `from`.
std::string_view JsonValueFrom(std::string_view text, size_t from) {
  const size_t lead = text.find_first_of(":[,", from);
  const std::string_view rest = text.substr(std::min(text.find_first_not_of(":[, \n", lead), text.size()));
  return rest.substr(0, rest.find_first_of(",]}"));
}

}  // namespace

std::string Try(const Target& target, std::string_view input) {
  // Gzip unpacks to a thousand times its size.
  const int64_t allowance = (4 << 20) + 2048 * std::ssize(input);
  CachingAllocator& allocator = CachingAllocator::Of(Device::Cpu());
  allocator.ResetPeaks();
  const int64_t before = allocator.stats().used;
  std::string refusal;
  try {
    target.use(input);
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& error) {
    refusal = error.what();
  }
  Require(allocator.stats().peak_used - before <= allowance);
  return refusal;
}

void Require(bool holds, std::source_location place) {
  if (!holds) throw std::logic_error(fmt::format("{}:{} does not hold", place.file_name(), place.line()));
}

std::string Mutate(std::string input, RandomKey key) {
  if (input.empty()) return input;
  const size_t at = key.Bits(0) % input.size();
  const uint64_t choice = key.Bits(1);
  const std::string_view value = JsonValueFrom(input, at);
  const size_t value_at = value.data() - input.data();
  switch (key.Bits(2) % 6) {
    case 0:
      return input.substr(0, at);
    case 1:
      input[at] = static_cast<char>(input[at] ^ 1 << choice % 8);
      return input;
    case 2: {
      // Binary headers come first.
      const auto* word = reinterpret_cast<const char*>(&kOddWords[choice % kOddWords.size()]);
      return input.replace(at % 64 / 4 * 4, 4, word, 4);
    }
    case 3:
      return input.replace(value_at, value.size(), std::string(JsonValueFrom(input, choice % input.size())));
    default:
      return input.replace(value_at, value.size(), kOddValues[choice % kOddValues.size()]);
  }
}

}  // namespace infini_train::fuzz

#include "tools/infini_run/output_relay.h"

#include <array>
#include <cerrno>
#include <iostream>
#include <utility>

#include <fcntl.h>
#include <unistd.h>

namespace infini_train::launcher {
namespace {

constexpr size_t kMaxLine = 1 << 20;  // Longer ones are broken.
constexpr size_t kMaxQuote = 2000;

}  // namespace

OutputRelay::OutputRelay(comm::Descriptor pipe, int destination, std::string mark)
    : pipe_(std::move(pipe)), destination_(destination), mark_(std::move(mark)) {
  fcntl(pipe_.number(), F_SETFL, O_NONBLOCK);
}

void OutputRelay::Drain() {
  static std::array<char, kMaxLine> buffer;  // No pipe holds more.
  const ssize_t count = read(pipe_.number(), buffer.data(), buffer.size());
  if (count == 0) pipe_ = comm::Descriptor();
  if (count <= 0) return;
  unfinished_.append(buffer.data(), count);
  const size_t finished = unfinished_.size() > 2 * kMaxLine ? kMaxLine : unfinished_.rfind('\n') + 1;
  Emit(std::string_view(unfinished_).substr(0, finished));
  unfinished_.erase(0, finished);
}

void OutputRelay::Finish() {
  Drain();
  Emit(std::exchange(unfinished_, ""));
  pipe_ = comm::Descriptor();
}

void OutputRelay::Emit(std::string_view lines) {
  std::string text;
  while (!lines.empty()) {
    const std::string_view line = lines.substr(0, lines.find('\n'));
    const bool is_ended = line.size() < lines.size();
    text.append(mark_).append(line).append(is_ended || !mark_.empty() ? "\n" : "");
    if (!line.empty()) last_line_ = line.substr(0, kMaxQuote);
    lines.remove_prefix(line.size() + is_ended);
  }
  // A reader that has gone, such as `head`, does not stop the job. Nor does a full disk, but that is an error
  // at the end.
  for (std::string_view rest = text; !rest.empty();) {
    const ssize_t written = write(destination_, rest.data(), rest.size());
    if (written < 0 && errno != EAGAIN) {
      if (destination_ == STDOUT_FILENO && errno != EPIPE) std::cout.setstate(std::ios::badbit);
      break;
    }
    if (written > 0) rest.remove_prefix(written);
  }
}

}  // namespace infini_train::launcher

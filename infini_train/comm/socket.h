#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

namespace infini_train::comm {

using Deadline = std::chrono::steady_clock::time_point;

struct Endpoint {
  std::string host;
  int port = 0;

  // "host:port" or "[IPv6 address]:port".
  static Endpoint Parse(std::string_view text);
};

std::string ToString(const Endpoint& endpoint);

// An open file or socket, which programs that this one starts do not inherit.
class Descriptor {
 public:
  explicit Descriptor(int number = -1) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int number() const { return number_; }
  bool is_open() const { return number_ >= 0; }

 private:
  int number_;
};

// A TCP socket. Reads and writes throw PeerError if the other side is gone or the deadline passes.
class Socket : public Descriptor {
 public:
  using Descriptor::Descriptor;

  // Port 0 takes any free one.
  static Socket Listen(const Endpoint& endpoint);
  // Tries until something listens there.
  static Socket Connect(const Endpoint& endpoint, Deadline deadline);
  // Not open if no connection is waiting.
  Socket Accept() const;

  // With the host as a numeric address.
  Endpoint local_endpoint() const;

  void Write(std::string_view bytes, Deadline deadline) const;
  std::string Read(size_t count, Deadline deadline) const;

  // A message is a little-endian 64-bit length, of at most kMaxMessage, and that many bytes.
  static constexpr uint64_t kMaxMessage = 1 << 20;
  static std::string Frame(std::string_view message);
  void WriteMessage(std::string_view message, Deadline deadline) const { Write(Frame(message), deadline); }
  std::string ReadMessage(Deadline deadline) const;

 private:
  bool Await(int16_t events, Deadline deadline) const;
};

// For poll: never negative.
int MillisecondsUntil(Deadline deadline);

// The network interface, such as "lo", that has this numeric address.
std::string InterfaceOf(const std::string& address);

}  // namespace infini_train::comm

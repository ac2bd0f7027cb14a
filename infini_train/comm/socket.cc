#include "infini_train/comm/socket.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <memory>
#include <thread>

#include <ifaddrs.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include "infini_train/comm/process_group.h"
#include "infini_train/core/bytes.h"

namespace infini_train::comm {
namespace {

using std::chrono::milliseconds;
using std::chrono::steady_clock;

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses Resolve(const Endpoint& endpoint) {
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* addresses = nullptr;
  const int status =
      getaddrinfo(endpoint.host.c_str(), std::to_string(endpoint.port).c_str(), &hints, &addresses);
  INFINI_CHECK(status == 0, "cannot find the host {}: {}", endpoint.host, gai_strerror(status));
  return {addresses, freeaddrinfo};
}

void SetOption(const Socket& socket, int level, int name) {
  const int on = 1;
  setsockopt(socket.number(), level, name, &on, sizeof(on));
}

Socket OpenSocket(const addrinfo& address) {
  Socket socket(::socket(address.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  // Accepted connections inherit these. The first lets a port be listened on while old connections linger.
  SetOption(socket, SOL_SOCKET, SO_REUSEADDR);
  SetOption(socket, SOL_SOCKET, SO_KEEPALIVE);
  SetOption(socket, IPPROTO_TCP, TCP_NODELAY);
  return socket;
}

// Empty for an address that is not IP.
Endpoint NumericEndpoint(const sockaddr* address) {
  if (address == nullptr || (address->sa_family != AF_INET && address->sa_family != AF_INET6)) return {};
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (getnameinfo(address, sizeof(sockaddr_in6), host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    return {};
  }
  return {host.data(), std::stoi(port.data())};
}

Endpoint EndpointOf(const Socket& socket, decltype(getsockname) side) {
  sockaddr_storage address = {};
  socklen_t length = sizeof(address);
  side(socket.number(), reinterpret_cast<sockaddr*>(&address), &length);
  return NumericEndpoint(reinterpret_cast<sockaddr*>(&address));
}

}  // namespace

Endpoint Endpoint::Parse(std::string_view text) {
  const size_t colon = text.rfind(':');
  std::string_view host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  uint16_t port = 0;
  const auto [end, error] = std::from_chars(text.begin() + (colon + 1), text.end(), port);
  INFINI_CHECK(colon != text.npos && !host.empty() && error == std::errc() && end == text.end(),
               "'{}' is not an endpoint, such as 127.0.0.1:29500", text);
  return {std::string(host), port};
}

std::string ToString(const Endpoint& endpoint) {
  const bool is_ipv6 = endpoint.host.find(':') != std::string::npos;
  return fmt::format("{}:{}", is_ipv6 ? "[" + endpoint.host + "]" : endpoint.host, endpoint.port);
}

Descriptor::~Descriptor() {
  if (is_open()) close(number_);
}

Socket Socket::Listen(const Endpoint& endpoint) {
  const Addresses addresses = Resolve(endpoint);
  // Another job may be holding the port for the moment that its ranks take to meet.
  const Deadline deadline = steady_clock::now() + std::chrono::seconds(3);
  while (true) {
    int error = 0;
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      Socket socket = OpenSocket(*address);
      if (bind(socket.number(), address->ai_addr, address->ai_addrlen) == 0 &&
          listen(socket.number(), SOMAXCONN) == 0) {
        return socket;
      }
      error = errno;
      if (error == EADDRINUSE) break;
    }
    INFINI_CHECK(error == EADDRINUSE && steady_clock::now() < deadline,
                 "cannot listen on {}: {}; the endpoint must be an address of the first node and a free port",
                 ToString(endpoint), std::strerror(error));
    std::this_thread::sleep_for(milliseconds(20));
  }
}

Socket Socket::Connect(const Endpoint& endpoint, Deadline deadline) {
  const Addresses addresses = Resolve(endpoint);
  for (milliseconds pause(2); steady_clock::now() < deadline;
       pause = std::min(2 * pause, milliseconds(100))) {
    for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
      Socket socket = OpenSocket(*address);
      if (connect(socket.number(), address->ai_addr, address->ai_addrlen) != 0 && errno != EINPROGRESS)
        continue;
      if (!socket.Await(POLLOUT, deadline)) continue;
      // A failed connection has no peer. One to a free local port may happen to be its own.
      const Endpoint peer = EndpointOf(socket, getpeername);
      if (!peer.host.empty() && ToString(peer) != ToString(socket.local_endpoint())) return socket;
    }
    std::this_thread::sleep_for(pause);
  }
  throw PeerError(fmt::format("nothing answered at {} in time", ToString(endpoint)));
}

Socket Socket::Accept() const {
  return Socket(accept4(number(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

Endpoint Socket::local_endpoint() const { return EndpointOf(*this, getsockname); }

void Socket::Write(std::string_view bytes, Deadline deadline) const {
  while (!bytes.empty()) {
    if (!Await(POLLOUT, deadline)) throw PeerError("the other side did not read in time");
    const ssize_t sent = send(number(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (sent < 0 && errno != EAGAIN) throw PeerError("the other side closed the connection");
    bytes.remove_prefix(std::max<ssize_t>(sent, 0));
  }
}

std::string Socket::Read(size_t count, Deadline deadline) const {
  std::string bytes(count, 0);
  for (size_t filled = 0; filled < count;) {
    if (!Await(POLLIN, deadline)) throw PeerError("the other side did not answer in time");
    const ssize_t received = recv(number(), &bytes[filled], count - filled, 0);
    if (received == 0 || (received < 0 && errno != EAGAIN))
      throw PeerError("the other side closed the connection");
    filled += std::max<ssize_t>(received, 0);
  }
  return bytes;
}

std::string Socket::Frame(std::string_view message) {
  return BytesOf<uint64_t>(message.size()).append(message);
}

std::string Socket::ReadMessage(Deadline deadline) const {
  uint64_t length = 0;
  std::memcpy(&length, Read(sizeof(length), deadline).data(), sizeof(length));
  if (length > kMaxMessage) throw PeerError("the other side speaks another protocol");
  return Read(length, deadline);
}

bool Socket::Await(int16_t events, Deadline deadline) const {
  pollfd request = {number(), events};
  while (poll(&request, 1, MillisecondsUntil(deadline)) <= 0) {
    if (steady_clock::now() >= deadline) return false;
  }
  return true;
}

int MillisecondsUntil(Deadline deadline) {
  const int64_t left = std::chrono::ceil<milliseconds>(deadline - steady_clock::now()).count();
  return std::clamp<int64_t>(left, 0, INT32_MAX);
}

std::string InterfaceOf(const std::string& address) {
  ifaddrs* interfaces = nullptr;
  INFINI_CHECK(getifaddrs(&interfaces) == 0, "cannot list the network interfaces: {}", std::strerror(errno));
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(interfaces, freeifaddrs);
  for (const ifaddrs* interface = interfaces; interface != nullptr; interface = interface->ifa_next) {
    if (NumericEndpoint(interface->ifa_addr).host == address) return interface->ifa_name;
  }
  return "lo";  // It answers to all of 127.0.0.0/8, but lists one address.
}

}  // namespace infini_train::comm

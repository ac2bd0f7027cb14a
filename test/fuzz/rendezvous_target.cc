// What ranks and launchers hear when they meet. The first byte picks a role, and the rest is what the other
// side says. Every socket is this process's own.

#include <future>

#include <sys/socket.h>
#include <sys/un.h>

#include "infini_train/comm/rendezvous.h"
#include "test/fuzz/folder.h"
#include "test/fuzz/target.h"

namespace infini_train::fuzz {
namespace {

using comm::Socket;

constexpr char kHostRole = 'h', kMemberRole = 'm', kTorchrunRole = 't';
constexpr int kMembers = 3;

comm::Meeting MeetingAs(int member, const comm::Endpoint& endpoint = {}) {
  return {endpoint, "job", member, kMembers, std::chrono::seconds(20)};
}

void Say(const Socket& socket, std::string_view bytes) {
  send(socket.number(), bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT);
}

void SayLast(const Socket& socket, std::string_view bytes) {
  Say(socket, bytes);
  shutdown(socket.number(), SHUT_WR);
}

// Runs `client` against a host that tells it `answer`, and welcomes it if it calls again. Returns the first
// connection.
Socket Serve(std::string_view answer, const std::function<void(const comm::Endpoint&)>& client) {
  static const Socket listener = Socket::Listen({"127.0.0.1", 0});
  std::future<void> done = std::async(std::launch::async, client, listener.local_endpoint());
  std::vector<Socket> calls;
  while (done.wait_for(std::chrono::microseconds(50)) != std::future_status::ready) {
    Socket call = listener.Accept();
    if (!call.is_open()) continue;
    SayLast(call, calls.empty() ? answer : Socket::Frame("welcome"));
    calls.push_back(std::move(call));
  }
  done.get();
  return std::move(calls.at(0));
}

std::string RecordHello(int member) {
  const Socket call =
      Serve(Socket::Frame("welcome"), [&](const comm::Endpoint& host) { Meet(MeetingAs(member, host)); });
  std::string hello(256, 0);
  hello.resize(recv(call.number(), hello.data(), hello.size(), 0));
  return hello;
}

// The parts of the input are what callers say before the true members come, and last, what all of them share.
// Local sockets use up no ports.
void HostMeeting(std::string_view input) {
  static const std::vector<std::string> hellos = {RecordHello(1), RecordHello(2)};
  Socket listener(socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0));
  sockaddr_un name = {AF_UNIX};
  auto* const address = reinterpret_cast<sockaddr*>(&name);
  socklen_t length = sizeof(name);
  Require(bind(listener.number(), address, sizeof(sa_family_t)) == 0 &&  // The system picks a name.
          getsockname(listener.number(), address, &length) == 0 && listen(listener.number(), SOMAXCONN) == 0);

  std::vector<std::string_view> parts = SplitInput(input);
  const std::string_view shared = parts.back();
  parts.resize(std::min<size_t>(parts.size() - 1, 16));
  parts.insert(parts.end(), hellos.begin(), hellos.end());
  std::vector<Socket> callers;
  for (const std::string_view opening : parts) {
    const Socket& caller = callers.emplace_back(socket(AF_UNIX, SOCK_STREAM, 0));
    Require(connect(caller.number(), address, length) == 0);
    Say(caller, opening);
  }
  const comm::Rendezvous rendezvous = MeetRanks(MeetingAs(0), std::move(listener));
  for (const Socket& caller : callers) SayLast(caller, shared);
  Require(rendezvous.share("mine").size() == kMembers);
}

std::vector<std::string> RendezvousSeeds() {
  const std::string share = Socket::Frame("address");
  return {fmt::format("{0}{1}{2}GET / HTTP/1.1\r\nHost: localhost\r\n{2}{3}", kHostRole, RecordHello(1),
                      kSeparator, share),
          kMemberRole + Socket::Frame("welcome") + share + share + share,
          fmt::format("{0}{1}{2}{1}{2}{1}{2}", kTorchrunRole, '\0', share)};
}

void UseRendezvous(std::string_view input) {
  if (input.starts_with(kHostRole)) return HostMeeting(input.substr(1));
  if (!input.starts_with(kMemberRole) && !input.starts_with(kTorchrunRole)) return;
  Serve(input.substr(1), [&](const comm::Endpoint& host) {
    const comm::Meeting meeting = MeetingAs(1, host);
    const comm::Rendezvous rendezvous =
        input[0] == kMemberRole ? MeetRanks(meeting) : MeetThroughTorchrun(meeting);
    Require(rendezvous.share("mine").size() == kMembers);
  });
}

}  // namespace

const Target kRendezvous = {"rendezvous", RendezvousSeeds, UseRendezvous};

}  // namespace infini_train::fuzz

#include "infini_train/comm/rendezvous.h"

#include <algorithm>
#include <cerrno>
#include <deque>
#include <memory>
#include <thread>

#include <fmt/ranges.h>
#include <poll.h>
#include <sys/socket.h>

#include "infini_train/core/bytes.h"

namespace infini_train::comm {
namespace {

constexpr uint64_t kProtocol = 0x31'69'6e'69'66'6e'69;  // "infini1"
// The host's answers start with one of these.
constexpr std::string_view kWelcome = "welcome";
constexpr std::string_view kRefusal = "refused: ";

struct Hello {
  uint64_t protocol = kProtocol;
  uint64_t job = 0;  // A hash, as a name may be a whole command line.
  int32_t member = 0;
  int32_t size = 0;
};

Hello HelloFrom(const Meeting& meeting) {
  return {.job = std::hash<std::string>()(meeting.job), .member = meeting.member, .size = meeting.size};
}

// Member 0. It never waits for any one connection, so a silent one holds up nothing.
class MeetingHost {
 public:
  MeetingHost(const Meeting& meeting, Socket listener)
      : meeting_(meeting), listener_(std::move(listener)), members_(meeting.size - 1) {}

  std::vector<Socket> Gather() && {
    const Deadline deadline = Clock::now() + meeting_.timeout;
    while (!Missing().empty()) {
      if (Clock::now() >= deadline) {
        throw PeerError(fmt::format("{} {} did not join at {} within {:g} s", meeting_.noun,
                                    fmt::join(Missing(), ", "), ToString(meeting_.endpoint),
                                    meeting_.timeout.count() / 1e3));
      }
      Await(deadline);
      if (Socket socket = listener_.Accept(); socket.is_open()) callers_.push_back({std::move(socket)});
      std::erase_if(callers_, [&](Caller& caller) { return Hear(caller); });
      if (callers_.size() > kMaxCallers) callers_.pop_front();
    }
    listener_ = Socket();  // At once, since launchers' ranks meet at the same endpoint next.
    for (const Socket& member : members_) member.WriteMessage(kWelcome, Clock::now() + meeting_.timeout);
    return std::move(members_);
  }

 private:
  // A member that is crowded out calls again.
  static constexpr size_t kMaxCallers = 128;

  struct Caller {
    Socket socket;
    Hello hello;
    size_t heard = 0;
  };

  std::vector<int> Missing() const {
    std::vector<int> missing;
    for (int i = 1; i < meeting_.size; ++i) {
      if (!members_[i - 1].is_open()) missing.push_back(i);
    }
    return missing;
  }

  // Members say nothing while they wait, so news from one means that it has left.
  void Await(Deadline deadline) {
    std::vector<pollfd> requests = {{listener_.number(), POLLIN}};
    for (const Socket& member : members_) requests.push_back({member.number(), POLLIN});
    for (const Caller& caller : callers_) requests.push_back({caller.socket.number(), POLLIN});
    poll(requests.data(), requests.size(), MillisecondsUntil(deadline));
    for (size_t i = 0; i < members_.size(); ++i) {
      if (requests[i + 1].revents != 0) members_[i] = Socket();
    }
  }

  // Returns whether the caller has been dealt with.
  bool Hear(Caller& caller) {
    const ssize_t count = recv(caller.socket.number(), reinterpret_cast<char*>(&caller.hello) + caller.heard,
                               sizeof(Hello) - caller.heard, 0);
    if (count <= 0) return count == 0 || errno != EAGAIN;
    caller.heard += count;
    if (caller.heard < sizeof(Hello)) return false;
    if (caller.hello.protocol != kProtocol) return true;
    if (const std::string objection = ObjectionTo(caller.hello); objection.empty()) {
      members_[caller.hello.member - 1] = std::move(caller.socket);
    } else {
      const std::string answer = Socket::Frame(std::string(kRefusal) + objection);
      send(caller.socket.number(), answer.data(), answer.size(), MSG_NOSIGNAL);
    }
    return true;
  }

  std::string ObjectionTo(const Hello& hello) const {
    if (hello.job != HelloFrom(meeting_).job) {
      return fmt::format("another job is meeting there; the {}s of a job have the same {}", meeting_.noun,
                         meeting_.identity);
    }
    if (hello.size != meeting_.size || hello.member < 1 || hello.member >= meeting_.size) {
      return fmt::format("the job there has {} {}s", meeting_.size, meeting_.noun);
    }
    if (members_[hello.member - 1].is_open()) {
      return fmt::format("{} {} has joined already", meeting_.noun, hello.member);
    }
    return "";
  }

  const Meeting& meeting_;
  Socket listener_;
  std::vector<Socket> members_;
  std::deque<Caller> callers_;
};

Socket JoinMeeting(const Meeting& meeting) {
  const Deadline deadline = Clock::now() + meeting.timeout;
  // Another job may be meeting at this endpoint just before ours does.
  for (Deadline patience = deadline;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    Socket socket = Socket::Connect(meeting.endpoint, deadline);
    std::string answer;
    try {
      socket.Write(BytesOf(HelloFrom(meeting)), deadline);
      answer = socket.ReadMessage(deadline);
    } catch (const PeerError& error) {
      if (Clock::now() < deadline - std::chrono::milliseconds(100)) continue;
      throw PeerError(fmt::format("not every {} joined at {} within {:g} s: {}", meeting.noun,
                                  ToString(meeting.endpoint), meeting.timeout.count() / 1e3, error.what()));
    }
    if (answer == kWelcome) return socket;
    patience = std::min(patience, Clock::now() + std::chrono::seconds(3));
    INFINI_CHECK(Clock::now() < patience - std::chrono::milliseconds(100), "{} {} cannot join at {}: {}",
                 meeting.noun, meeting.member, ToString(meeting.endpoint),
                 answer.starts_with(kRefusal) ? answer.substr(kRefusal.size()) : "another program is there");
  }
}

}  // namespace

std::vector<Socket> Meet(const Meeting& meeting, Socket listener) {
  if (meeting.member == 0) {
    return MeetingHost(meeting, listener.is_open() ? std::move(listener) : Socket::Listen(meeting.endpoint))
        .Gather();
  }
  std::vector<Socket> links;
  links.push_back(JoinMeeting(meeting));
  return links;
}

Rendezvous MeetRanks(const Meeting& meeting, Socket listener) {
  const auto links = std::make_shared<std::vector<Socket>>(Meet(meeting, std::move(listener)));
  return {links->front().local_endpoint().host, [=](const std::string& mine) {
            const Deadline deadline = Clock::now() + meeting.timeout;
            std::vector<std::string> all(meeting.size);
            if (meeting.member != 0) {
              links->front().WriteMessage(mine, deadline);
              for (std::string& bytes : all) bytes = links->front().ReadMessage(deadline);
              return all;
            }
            all[0] = mine;
            for (int i = 1; i < meeting.size; ++i) all[i] = (*links)[i - 1].ReadMessage(deadline);
            for (const Socket& link : *links) {
              for (const std::string& bytes : all) link.WriteMessage(bytes, deadline);
            }
            return all;
          }};
}

// The protocol of PyTorch's TCPStore, since its version 2.2: a byte for the request, then its messages.
Rendezvous MeetThroughTorchrun(const Meeting& meeting) {
  static constexpr char kValidate = 0, kSet = 1, kGet = 3, kWait = 6;
  static constexpr uint32_t kMagic = 0x3C85F7CE;
  const Deadline deadline = Clock::now() + meeting.timeout;
  const auto store = std::make_shared<Socket>(Socket::Connect(meeting.endpoint, deadline));
  store->Write(kValidate + BytesOf(kMagic), deadline);
  return {
      store->local_endpoint().host, [=, round = 0](const std::string& mine) mutable {
        ++round;
        const auto key = [&](int rank) {
          return Socket::Frame(fmt::format("/infini_train/{}/{}/{}", HelloFrom(meeting).job, round, rank));
        };
        store->Write(kSet + key(meeting.member) + Socket::Frame(mine), deadline);
        std::vector<std::string> all(meeting.size);
        for (int rank = 0; rank < meeting.size; ++rank) {
          try {
            store->Write(kWait + BytesOf<uint64_t>(1) + key(rank), deadline);
            store->Read(1, deadline);
            store->Write(kGet + key(rank), deadline);
            all[rank] = store->ReadMessage(deadline);
          } catch (const PeerError& error) {
            throw PeerError(fmt::format("rank {} did not join through torchrun: {}", rank, error.what()));
          }
        }
        return all;
      }};
}

}  // namespace infini_train::comm

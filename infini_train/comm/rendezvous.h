#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "infini_train/comm/socket.h"
#include "infini_train/comm/transport.h"

namespace infini_train::comm {

// How the members of a job, ranks or launchers, find each other. Member 0 listens at the endpoint until the
// others have come, and turns away whatever is not a missing member of the same job.
struct Meeting {
  Endpoint endpoint;
  std::string job;
  int member = 0;
  int size = 1;
  Timeout timeout{};
  // For messages: what a member is called, and what those of one job have in common.
  std::string_view noun = "rank";
  std::string_view identity = "launcher, or else the same command line";
};

// Returns once all have come: for member 0 a connection to each of the others, in order, and for those the
// one to member 0. That may bring its `listener`, if it had to pick the port.
std::vector<Socket> Meet(const Meeting& meeting, Socket listener = Socket());

// A rank's first contact with the others.
struct Rendezvous {
  std::string address;  // This machine's, on the way to them.
  ShareBytes share;
};

Rendezvous MeetRanks(const Meeting& meeting, Socket listener = Socket());
// torchrun itself listens at the endpoint, with a key-value store.
Rendezvous MeetThroughTorchrun(const Meeting& meeting);

}  // namespace infini_train::comm

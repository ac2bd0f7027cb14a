// Starts the ranks of one node and watches over them. docs/launching.md is the manual.

#include <algorithm>
#include <string_view>

#include <fmt/ranges.h>
#include <gflags/gflags.h>

#include "infini_train/comm/world.h"
#include "tools/common/program.h"
#include "tools/infini_run/node.h"

DEFINE_int32(nnodes, 1, "Machines in the job. Each runs a launcher");
DEFINE_int32(nproc_per_node, 1, "Processes on each machine");
DEFINE_int32(node_rank, 0, "This machine's number, from 0");
DEFINE_string(rdzv_endpoint, "127.0.0.1:29500",
              "Where the job meets: an address of node 0, and a port. With one node, port 0 is any free one");
DEFINE_string(rdzv_id, "",
              "A name that the job's launchers share. Default: their command lines must be equal");
DEFINE_double(rdzv_timeout, 600, "Seconds to wait for the other launchers");
DEFINE_int32(max_restarts, 0, "How often to start all ranks again after a failure. Node 0's value counts");

namespace infini_train::launcher {
namespace {

Job JobFromFlags(const std::vector<std::string>& command) {
  INFINI_CHECK(!command.empty(),
               "name the program after --, as in: infini_run --nproc_per_node 2 -- gpt2 ...");
  INFINI_CHECK(FLAGS_nnodes >= 1 && FLAGS_nproc_per_node >= 1 &&
                   int64_t{FLAGS_nnodes} * FLAGS_nproc_per_node <= comm::kMaxRanks,
               "--nnodes and --nproc_per_node must be at least 1, and give at most {} ranks",
               comm::kMaxRanks);
  INFINI_CHECK(FLAGS_node_rank >= 0 && FLAGS_node_rank < FLAGS_nnodes, "--node_rank must be from 0 to {}",
               FLAGS_nnodes - 1);
  INFINI_CHECK(FLAGS_max_restarts >= 0, "--max_restarts must not be negative");
  INFINI_CHECK(FLAGS_rdzv_timeout > 0 && FLAGS_rdzv_timeout <= 1e6,
               "--rdzv_timeout must be above 0 and at most 1000000");
  const auto endpoint = comm::Endpoint::Parse(FLAGS_rdzv_endpoint);
  INFINI_CHECK(endpoint.port != 0 || FLAGS_nnodes == 1,
               "with several nodes, --rdzv_endpoint needs a real port");

  const std::string name = FLAGS_rdzv_id.empty() ? fmt::format("{}", command) : FLAGS_rdzv_id;
  return {.nodes = {.endpoint = endpoint,
                    .job = fmt::format("{} on {} processes", name, FLAGS_nproc_per_node),
                    .member = FLAGS_node_rank,
                    .size = FLAGS_nnodes,
                    .timeout =
                        std::chrono::ceil<comm::Timeout>(std::chrono::duration<double>(FLAGS_rdzv_timeout)),
                    .noun = "node",
                    .identity = "--nproc_per_node, and the same command line or --rdzv_id"},
          .ranks_per_node = FLAGS_nproc_per_node,
          .max_restarts = FLAGS_max_restarts,
          .command = command};
}

// Where the launcher's own arguments end: at `--`, or at the first that is neither a flag nor a flag's value.
int CountOwnArguments(int argc, char** argv) {
  int count = 1;
  while (count < argc) {
    const std::string_view argument = argv[count];
    if (argument == "--" || !argument.starts_with('-')) break;
    count += argument.find('=') != argument.npos || argument.ends_with("-help") ? 1 : 2;
  }
  return std::min(count, argc);
}

}  // namespace
}  // namespace infini_train::launcher

int main(int argc, char** argv) {
  namespace launcher = infini_train::launcher;
  const int own = launcher::CountOwnArguments(argc, argv);
  std::vector<std::string> command(argv + own, argv + argc);
  if (!command.empty() && command[0] == "--") command.erase(command.begin());

  launcher::Outcome outcome;
  const int status =
      infini_train::RunProgram(own, argv, "infini_run [flags] -- PROGRAM [ARGUMENTS]", "infini_run/", [&] {
        outcome = launcher::Node(launcher::JobFromFlags(command)).Run();
        INFINI_CHECK(outcome.status == 0, "{}", outcome.message);
      });
  return outcome.status != 0 ? outcome.status : status;
}

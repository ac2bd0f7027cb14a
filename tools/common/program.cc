#include "tools/common/program.h"

#include <csignal>
#include <vector>

#include <gflags/gflags.h>
#include <glog/logging.h>

#include "infini_train/comm/process_group.h"
#include "infini_train/core/error.h"

DECLARE_bool(help);

namespace infini_train {
namespace {

void PrintHelp(std::string_view usage, std::string_view flag_files) {
  fmt::print("{}\n\n", usage);
  std::vector<gflags::CommandLineFlagInfo> flags;
  gflags::GetAllFlags(&flags);
  for (const auto& flag : flags) {
    if (flag.filename.find(flag_files) == std::string::npos) continue;
    fmt::print("  --{}={}\n      {}\n", flag.name,
               flag.type == "double" ? fmt::format("{}", std::stod(flag.default_value)) : flag.default_value,
               flag.description);
  }
}

}  // namespace

int RunProgram(int argc, char** argv, std::string_view usage, std::string_view flag_files,
               const std::function<void()>& body) {
  FLAGS_logtostderr = true;
  FLAGS_log_prefix = false;
  gflags::ParseCommandLineNonHelpFlags(&argc, &argv, true);
  google::InitGoogleLogging(argv[0]);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like a full disk.
  try {
    INFINI_CHECK(argc == 1, "unexpected argument {}; put quotes around a glob, and write --flag=false",
                 argv[1]);
    if (FLAGS_help) {
      PrintHelp(usage, flag_files);
    } else {
      body();
    }
    return 0;
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return dynamic_cast<const comm::PeerError*>(&error) != nullptr ? comm::PeerError::kExitStatus : 1;
  }
}

}  // namespace infini_train

#include "tools/common/program.h"

#include <csignal>
#include <cstdio>
#include <iostream>
#include <new>
#include <vector>

#include <fcntl.h>
#include <gflags/gflags.h>
#include <glog/logging.h>
#include <unistd.h>

#include "infini_train/comm/process_group.h"
#include "infini_train/core/error.h"
#include "infini_train/data/row_reader.h"
#include "infini_train/data/utf8.h"

DECLARE_bool(help);
DECLARE_string(flagfile);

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

// Puts the lines of each --flagfile in its place. gflags would pass over any line that it does not
// understand.
std::vector<std::string> ExpandFlagFiles(int argc, char** argv) {
  constexpr std::string_view kFlag = "--flagfile=";
  std::vector<std::string> arguments;
  for (int i = 0; i < argc; ++i) {
    std::string argument = argv[i];
    if (argument + '=' == kFlag && i + 1 < argc) argument.append("=").append(argv[++i]);
    if (!argument.starts_with(kFlag)) {
      arguments.push_back(argument);
      continue;
    }
    data::TextFile file(argument.substr(kFlag.size()));
    data::ForEachLine(file, [&](std::string_view line) {
      line = data::StripWhitespace(line);
      if (!line.starts_with('#')) arguments.emplace_back(line);
    });
  }
  return arguments;
}

void ParseFlags(int argc, char** argv) {
  std::vector<std::string> arguments = ExpandFlagFiles(argc, argv);
  std::vector<char*> pointers;
  pointers.reserve(arguments.size());
  for (std::string& argument : arguments) pointers.push_back(argument.data());
  argc = static_cast<int>(pointers.size());
  argv = pointers.data();
  gflags::ParseCommandLineNonHelpFlags(&argc, &argv, true);
  INFINI_CHECK(argc == 1, "unexpected argument {}; put quotes around a glob, and write --flag=false",
               argv[1]);
  INFINI_CHECK(FLAGS_flagfile.empty(), "give {} as --flagfile, on the command line itself", FLAGS_flagfile);
}

}  // namespace

void CheckStandardOutput() {
  INFINI_CHECK(
      std::cout.good() && std::fflush(stdout) == 0 && std::ferror(stdout) == 0,
      "cannot write to standard output, which is incomplete: its disk is full, or its reader has gone");
}

void ForgiveLostOutput() {
  std::cout.clear();
  std::clearerr(stdout);
}

int RunProgram(int argc, char** argv, std::string_view usage, std::string_view flag_files,
               const std::function<void()>& body) {
  // The first file opened would take the place of a standard stream that is closed, and receive its text.
  int spare = 0;
  while ((spare = open("/dev/null", O_RDONLY)) >= 0 && spare <= STDERR_FILENO) continue;
  close(spare);
  FLAGS_logtostderr = true;
  FLAGS_log_prefix = false;
  google::InitGoogleLogging(argv[0]);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like a full disk.
  try {
    ParseFlags(argc, argv);
    if (FLAGS_help) {
      PrintHelp(usage, flag_files);
    } else {
      body();
    }
    CheckStandardOutput();
    return 0;
  } catch (const std::bad_alloc&) {
    fmt::print(stderr, "error: the host is out of memory\n");
    return 1;
  } catch (const std::exception& error) {
    fmt::print(stderr, "error: {}\n", error.what());
    return dynamic_cast<const comm::PeerError*>(&error) != nullptr ? comm::PeerError::kExitStatus : 1;
  }
}

}  // namespace infini_train

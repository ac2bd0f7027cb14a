#pragma once

#include <string>
#include <string_view>

#include "infini_train/comm/socket.h"

namespace infini_train::launcher {

// Passes a rank's output on in whole lines, so that those of different ranks never mix.
class OutputRelay {
 public:
  OutputRelay(comm::Descriptor pipe, int destination, std::string mark);

  int descriptor() const { return pipe_.number(); }
  const std::string& last_line() const { return last_line_; }

  // Takes what the pipe holds now.
  void Drain();
  // Also passes on a line without an end.
  void Finish();

 private:
  void Emit(std::string_view lines);

  comm::Descriptor pipe_;
  int destination_;
  std::string mark_;
  std::string unfinished_;
  std::string last_line_;
};

}  // namespace infini_train::launcher

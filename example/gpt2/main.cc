// Trains, evaluates and samples GPT-2. The steps of a run are in example/common/run.cc.

#include "example/common/run.h"

int main(int argc, char** argv) {
  return infini_train::example::Main(argc, argv, {.name = "gpt2", .default_model = "d12", .family = "gpt2"});
}

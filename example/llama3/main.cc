// Trains, evaluates and samples LLaMA 3 and its kin. The steps of a run are in example/common/run.cc.

#include "example/common/run.h"

int main(int argc, char** argv) {
  return infini_train::example::Main(argc, argv,
                                     {.name = "llama3", .default_model = "llama3.2-1b", .family = "llama"});
}

#pragma once

namespace infini_train::example {

// What tells the gpt2 and llama3 programs apart. Either one runs any model that the library can load.
struct Program {
  const char* name;
  const char* default_model;
  const char* family;  // Of the tiny preset.
};

int Main(int argc, char** argv, const Program& program);

}  // namespace infini_train::example

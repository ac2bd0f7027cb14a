// For the parity tests: writes a model's float32 logits for a sequence to standard output.
//
//   dump_logits DEVICE MODEL ADAPTERS_OR_EMPTY ID...

#include <iostream>
#include <string>
#include <vector>

#include "infini_train/autograd/mode.h"
#include "infini_train/io/file.h"
#include "infini_train/models/lora.h"
#include "infini_train/models/peft.h"

namespace infini_train {
namespace {

void DumpLogits(const std::vector<std::string>& args) {
  const Device device = Device::Parse(args.at(0));
  const models::ModelSource source = models::FindModel(args.at(1));
  models::Transformer model(source.config());
  source.LoadInto(model, device);
  if (!args.at(2).empty()) {
    const models::LoraSource adapters(args[2], source.config());
    models::AdaptLayers(model, adapters.layers(), adapters.options());
    model.Allocate(device);
    adapters.LoadInto(model);
  }

  std::vector<int64_t> ids;
  for (size_t i = 3; i < args.size(); ++i) ids.push_back(std::stoll(args[i]));
  const NoGrad no_grad;
  std::cout << io::AsBytes(model.Forward({Tensor::FromVector(ids, {1, std::ssize(ids)}, device)}).ToVector());
}

}  // namespace
}  // namespace infini_train

int main(int argc, char** argv) try {
  infini_train::DumpLogits({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

#include "example/common/inputs.h"

#include <glog/logging.h>

#include "example/common/flags.h"
#include "example/common/ranks.h"
#include "example/common/run_flags.h"
#include "infini_train/parallel/agreement.h"

DEFINE_bool(dropout, false, "Train with the dropout that the model's config.json sets");

namespace infini_train::example {

Inputs::Inputs(std::string_view family, const train::FoundCheckpoint& found, const comm::ProcessGroup& world)
    : resumption(found), origin(OpenOrigin(family, resumption.checkpoint())) {
  CheckFlags(origin.lora() != nullptr, DataParallelRanks(world));
  dtype = ChooseDType(world.device());
  tokenizer = OpenTokenizer(origin);
  config = ChooseConfig(origin, tokenizer.get());
  layout = ChooseLayout(config, world);
  datasets = OpenDatasets(tokenizer.get(), config, resumption.chat_date());
  options = ChooseTrainerOptions(dtype, DataParallelRanks(world), datasets.validation);
  if (!FLAGS_dropout) return;
  options.dropout = origin.source.settings().dropout;
  options.dropout_seed = FLAGS_seed;
  INFINI_CHECK(options.dropout != models::DropoutRates(),
               "--dropout has nothing to do: the rates of {} are all 0", origin.source.name());
}

void Inputs::CheckSameOnAllRanks(const comm::ProcessGroup& world) const {
  if (world.size() == 1) return;
  const auto fingerprint = [](const auto& dataset) { return dataset ? dataset->fingerprint() : "none"; };
  std::map<std::string, std::string> facts = {
      {"the layout", DescribeLayout(layout, world)},
      {"the step to start from", std::to_string(resumption.step())},
      {"the precision", std::string(ToString(dtype))},
      {"the count of parameters", std::to_string(models::Transformer(config).ParameterCount())},
      {"the training data", fingerprint(datasets.training)},
      {"the validation data", fingerprint(datasets.validation)}};
  for (const auto& [name, value] : CurrentRunFlags()) {
    if (!name.starts_with("input") && name != kJobSetting) facts["--" + name] = value;  // Paths may differ.
  }
  for (const auto& [name, value] : facts) parallel::CheckAgreement(world, name, value);
}

void Inputs::Log(const comm::ProcessGroup& world) const {
  LOG(INFO) << fmt::format("device: {} ({}), {}", world.device(), Describe(world.device()).name,
                           TrainsInFloat8() ? "float8" : ToString(dtype));
  if (world.size() > 1) LOG(INFO) << "ranks: " << DescribeLayout(layout, world);
  if (tokenizer == nullptr && !(FLAGS_input + FLAGS_input_val).empty())
    LOG(INFO) << "tokenizer: none given, so an id for each byte";
  if (datasets.training) LOG(INFO) << "training data: " << datasets.training->summary();
  if (datasets.validation) LOG(INFO) << "validation data: " << datasets.validation->summary();
  resumption.Log();
}

}  // namespace infini_train::example

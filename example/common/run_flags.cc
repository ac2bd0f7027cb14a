#include "example/common/run_flags.h"

#include <filesystem>

#include "example/common/flags.h"
#include "infini_train/comm/world.h"
#include "infini_train/core/error.h"

namespace infini_train::example {
namespace {

struct RunFlag {
  enum Use { kTraining, kAlways };

  const char* name;
  Use use = kTraining;
  const char* other_input =
      nullptr;  // For a path to data: the flag that names the same data in another form.
};

// clang-format off
constexpr RunFlag kRunFlags[] = {
    {.name = "input", .other_input = "input_bin"},
    {.name = "input_bin", .other_input = "input"},
    {.name = "input_val", .other_input = "input_val_bin"},
    {.name = "input_val_bin", .other_input = "input_val"},
    {"batch_size", RunFlag::kAlways}, {"sequence_length", RunFlag::kAlways}, {"total_batch_size"},
    {"shuffle"}, {"seed", RunFlag::kAlways}, {"overfit_single_batch"}, {"dropout"},
    {"num_iteration"}, {"optimizer"}, {"learning_rate"}, {"beta1"}, {"beta2"}, {"weight_decay"}, {"grad_clip"},
    {"lr_schedule"}, {"warmup_iterations"}, {"final_lr_fraction"}, {"val_loss_every"}, {"val_max_steps"},
    {"dtype", RunFlag::kAlways}, {"recompute"},
    {"save_interval"}, {"max_checkpoint_keep"}, {"save_optimizer_state"}};
// clang-format on

std::string ValueOf(const RunFlag& flag) {
  const gflags::CommandLineFlagInfo info = gflags::GetCommandLineFlagInfoOrDie(flag.name);
  const std::string& value = info.current_value;
  if (info.type == "double") return fmt::format("{}", *static_cast<const double*>(info.flag_ptr));
  const bool is_path = flag.other_input != nullptr && !value.empty() && !value.starts_with('~');
  return is_path ? std::filesystem::absolute(value).string() : value;
}

}  // namespace

RunFlags CurrentRunFlags() {
  RunFlags flags;
  for (const RunFlag& flag : kRunFlags) flags[flag.name] = ValueOf(flag);
  if (!comm::JobId().empty()) flags[kJobSetting] = comm::JobId();
  return flags;
}

std::vector<std::string> InheritRunFlags(const RunFlags& saved) {
  const bool trains = FLAGS_num_iteration > 0;
  std::vector<std::string> changes;
  for (const RunFlag& flag : kRunFlags) {
    if (!saved.contains(flag.name) || (!trains && flag.use == RunFlag::kTraining)) continue;
    const std::string& value = saved.at(flag.name);
    if (IsGiven(flag.name)) {
      if (trains && ValueOf(flag) != value)
        changes.push_back(fmt::format("--{} is now '{}', and was '{}'", flag.name, ValueOf(flag), value));
    } else if (flag.other_input == nullptr || !IsGiven(flag.other_input)) {
      const std::string outcome =
          gflags::SetCommandLineOptionWithMode(flag.name, value.c_str(), gflags::SET_FLAGS_DEFAULT);
      INFINI_CHECK(!outcome.empty(), "the checkpoint's --{} has the unknown value '{}'", flag.name, value);
    }
  }
  return changes;
}

}  // namespace infini_train::example

#include "example/common/resumption.h"

#include <glog/logging.h>

#include "example/common/flags.h"
#include "example/common/ranks.h"
#include "example/common/run_flags.h"
#include "infini_train/comm/world.h"

namespace infini_train::example {
namespace {

// Then a command that is run until it is done starts with no checkpoint.
bool SavesWhereItLoads() {
  const auto place = [](const std::string& path) {
    return weakly_canonical(std::filesystem::absolute(path)) / "";
  };
  return FLAGS_num_iteration > 0 && !FLAGS_save.empty() && place(FLAGS_save) == place(FLAGS_load);
}

bool IsOfThisJob(const train::Checkpoint& checkpoint) {
  const RunFlags& settings = checkpoint.record().settings;
  return settings.contains(kJobSetting) && settings.at(kJobSetting) == comm::JobId();
}

}  // namespace

train::FoundCheckpoint FindCheckpointToResume(const comm::ProcessGroup& world) {
  if (comm::RestartCount() > 0 && !FLAGS_save.empty()) {
    train::FoundCheckpoint saved = train::FindCheckpoint(FLAGS_save, world);
    if (saved.checkpoint && IsOfThisJob(*saved.checkpoint)) return saved;
  }
  return FLAGS_load.empty() ? train::FoundCheckpoint() : train::FindCheckpoint(FLAGS_load, world);
}

Resumption::Resumption(const train::FoundCheckpoint& found) : checkpoint_(found.checkpoint) {
  if (!checkpoint_ && FLAGS_load.empty()) return;
  if (!checkpoint_) {
    INFINI_CHECK(SavesWhereItLoads(), "--load finds no checkpoint in {}", FLAGS_load);
    notes_ = {fmt::format("no checkpoint in {} yet, so starting fresh", FLAGS_load)};
    return;
  }
  const train::RunRecord& record = checkpoint_->record();
  if (!record.chat_date.empty()) chat_date_ = record.chat_date;
  for (const std::string& damage : found.passed_over) notes_.push_back("passed over: " + damage);
  notes_.push_back(fmt::format("resumed from {}, after step {}", checkpoint_->folder().string(), step()));
  for (const std::string& change : InheritRunFlags(record.settings)) notes_.push_back(change);
  if (FLAGS_num_iteration > step() && FLAGS_save.empty())
    notes_.emplace_back("without --save, no new step is saved");
  if (FLAGS_num_iteration == step()) notes_.emplace_back("no step is left; to go on, raise --num_iteration");
  INFINI_CHECK(FLAGS_num_iteration == 0 || FLAGS_num_iteration >= step(),
               "--num_iteration is the step to end at, and {} is before that of {}", FLAGS_num_iteration,
               checkpoint_->folder().string());
}

void Resumption::Log() const {
  for (const std::string& note : notes_) LOG(INFO) << note;
}

train::Progress Resumption::Restore(const optim::Optimizer& optimizer,
                                    const data::Dataset& training_data) const {
  if (!checkpoint_) return {};
  const train::RunRecord& record = checkpoint_->record();
  if (!checkpoint_->has_optimizer_state()) {
    LOG_IF(INFO, IsFirstRank()) << "the checkpoint has no optimizer state, so the optimizer starts fresh";
  } else if (record.settings.contains("optimizer") && record.settings.at("optimizer") != FLAGS_optimizer) {
    LOG_IF(INFO, IsFirstRank())
        << "the checkpoint's optimizer is of another kind, so the optimizer starts fresh";
  } else {
    checkpoint_->LoadInto(optimizer);
  }
  if (training_data.fingerprint() == record.data_fingerprint) return checkpoint_->progress();
  LOG_IF(INFO, IsFirstRank()) << "the training data is not the checkpoint's, so it starts from its beginning";
  return {.steps = step(), .sequences = 0};
}

}  // namespace infini_train::example

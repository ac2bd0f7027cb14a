#include "example/common/saver.h"

#include <cmath>

#include <glog/logging.h>

#include "example/common/flags.h"
#include "example/common/ranks.h"
#include "example/common/run_flags.h"
#include "example/common/stop_signals.h"
#include "infini_train/parallel/model.h"

namespace infini_train::example {

train::RunRecord RecordRun(const models::Transformer& model, const Origin& origin,
                           const data::Dataset& training_data, const std::string& chat_date) {
  models::ModelSettings settings = origin.source.settings();
  settings.config = model.config();
  return {.model = settings,
          .lora = train::RecordLora(model, origin.source, origin.WeightSeed()),
          .learned_length = origin.LearnedLength(),
          .data_fingerprint = training_data.fingerprint(),
          .chat_date = chat_date,
          .settings = CurrentRunFlags()};
}

Saver::Saver(const train::CheckpointRoot& root, const nn::Module& model, const optim::Optimizer& optimizer,
             train::RunRecord record, const Origin& origin)
    : root_(root),
      world_(parallel::MeshOf(model).world),
      writer_(root, model, optimizer, std::move(record),
              {FLAGS_max_checkpoint_keep, FLAGS_save_optimizer_state, origin.CompanionFiles()}) {
  DeferStopSignals();
}

bool Saver::AfterStep(const train::StepReport& report, const train::Progress& progress) {
  writer_.Poll();
  const bool is_final = AgreeToStop(world_) || report.step == report.last_step;
  // Weights that give no finite loss must not push out the checkpoints from before.
  const bool is_due =
      FLAGS_save_interval > 0 && report.step % FLAGS_save_interval == 0 && std::isfinite(report.loss);
  if (!is_final) {
    if (is_due) writer_.Save(progress);
    return true;
  }
  writer_.SaveNow(progress);
  LOG_IF(INFO, IsFirstRank()) << "saved " << root_.FolderOf(report.step).string();
  AllowStopSignals();
  return !AgreeToStop(world_);
}

}  // namespace infini_train::example

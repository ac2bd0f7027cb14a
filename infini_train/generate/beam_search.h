#pragma once

#include "infini_train/generate/generate.h"

namespace infini_train::generate {

// GenerateAll's way with several beams, which is Transformers' with its default early_stopping=False. Returns
// the best continuation, with the stop token that ended it, if one did.
Ids SearchBeams(const models::LanguageModel& model, const Ids& prompt, const GenerateOptions& options);

}  // namespace infini_train::generate

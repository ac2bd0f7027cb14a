#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "infini_train/core/random.h"
#include "infini_train/generate/sampler.h"
#include "infini_train/models/language_model.h"

namespace infini_train::generate {

struct GenerateOptions {
  int64_t max_new_tokens = 64;
  SamplerOptions sampler;
  RandomKey key{0};
  // Any of these ends the text, and is not part of it.
  std::vector<int64_t> stop_ids;
  // How many of the latest tokens the model sees. By default, as many as it can.
  std::optional<int64_t> window;
  // Called with each new token as soon as it is drawn.
  std::function<void(int64_t)> on_token;
};

// Fails unless the model can continue the prompt.
void CheckPrompt(const std::vector<int64_t>& prompt, int64_t max_length);

// The tokens that continue `prompt`. Runs the model over the whole window for each, in the current Autocast.
std::vector<int64_t> Generate(const models::LanguageModel& model, const std::vector<int64_t>& prompt,
                              const GenerateOptions& options);

}  // namespace infini_train::generate

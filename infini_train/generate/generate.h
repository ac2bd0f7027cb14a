#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "infini_train/core/random.h"
#include "infini_train/generate/decoder.h"
#include "infini_train/generate/sampler.h"

namespace infini_train::generate {

struct BeamOptions {
  // More than one searches for the likeliest text. Of the sampler's options, only the penalty then applies.
  int64_t count = 1;
  // A finished text scores its log-probability over its length to this power, so more favours longer ones.
  double length_penalty = 1;
};

struct GenerateOptions {
  int64_t max_new_tokens = 64;
  SamplerOptions sampler;
  // Each prompt draws from a stream of its own, which depends on this and on its index alone.
  RandomKey key{0};
  // Any of these ends a text, and is not part of it.
  Ids stop_ids;
  // How many of the latest tokens the model sees. By default, as many as it can. Past the window, each token
  // costs a pass over all of it.
  std::optional<int64_t> window;
  // Called with a prompt's index and each of its new tokens, as they come.
  std::function<void(int64_t, int64_t)> on_token;
  // Called with a prompt's index and all its new tokens, in the prompts' order.
  std::function<void(int64_t, const Ids&)> on_text;
  BeamOptions beams;
  // How many prompts are continued side by side.
  int64_t batch_size = 32;
  bool cuda_graph = true;

  void Check() const;
};

// Fails unless the model can continue the prompt.
void CheckPrompt(const Ids& prompt, int64_t max_length);

// The tokens that continue each prompt, in the current Autocast.
std::vector<Ids> GenerateAll(const models::LanguageModel& model, const std::vector<Ids>& prompts,
                             const GenerateOptions& options);

inline Ids Generate(const models::LanguageModel& model, const Ids& prompt, const GenerateOptions& options) {
  return GenerateAll(model, {prompt}, options)[0];
}

}  // namespace infini_train::generate

#include "infini_train/generate/generate.h"

#include <algorithm>

#include "infini_train/autograd/mode.h"

namespace infini_train::generate {

void CheckPrompt(const std::vector<int64_t>& prompt, int64_t max_length) {
  INFINI_CHECK(!prompt.empty(), "a prompt needs at least one token");
  INFINI_CHECK(std::ssize(prompt) <= max_length,
               "the prompt's {} tokens are more than the model's context of {}", prompt.size(), max_length);
}

std::vector<int64_t> Generate(const models::LanguageModel& model, const std::vector<int64_t>& prompt,
                              const GenerateOptions& options) {
  CheckPrompt(prompt, model.max_length());
  const NoGrad no_grad;
  const Device device = model.device();
  std::vector<int64_t> text = prompt;
  for (int64_t drawn = 0; drawn < options.max_new_tokens; ++drawn) {
    const int64_t length = std::min(std::ssize(text), options.window.value_or(model.max_length()));
    const Tensor ids = Tensor::FromHost(&*(text.end() - length), {1, length}, DType::kInt64, device);
    const int64_t id =
        SampleToken(model.NextTokenLogits(ids).ToVector(), options.sampler, options.key.Uniform(drawn));
    if (std::find(options.stop_ids.begin(), options.stop_ids.end(), id) != options.stop_ids.end()) break;
    text.push_back(id);
    if (options.on_token) options.on_token(id);
  }
  return {text.begin() + std::ssize(prompt), text.end()};
}

}  // namespace infini_train::generate

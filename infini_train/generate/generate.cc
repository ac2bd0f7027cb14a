#include "infini_train/generate/generate.h"

#include <algorithm>
#include <cmath>

#include "infini_train/autograd/mode.h"
#include "infini_train/core/repeated_work.h"
#include "infini_train/generate/beam_search.h"

namespace infini_train::generate {
namespace {

// A prompt and its tokens so far.
struct Draft {
  void Add(int64_t token, const GenerateOptions& options) {
    if (has_stopped) return;
    INFINI_CHECK(token >= 0, "the model's logits are not finite");
    has_stopped = std::ranges::count(options.stop_ids, token) > 0;
    if (has_stopped) return;
    ids.push_back(token);
    if (options.on_token) options.on_token(index, token);
  }

  int64_t index;
  Ids ids;
  bool has_stopped = false;
};

// Goes on from `drawn` tokens each until all drafts stop or one outgrows the window. Returns the new count.
int64_t DrawWithinWindow(const models::LanguageModel& model, const std::vector<Draft*>& drafts, int64_t drawn,
                         const GenerateOptions& options) {
  const int64_t window = options.window.value_or(model.max_length());
  std::vector<std::span<const int64_t>> visible;
  std::vector<Sampler::Text> texts;
  int64_t longest = 0;
  for (const Draft* draft : drafts) {
    visible.push_back(std::span(draft->ids).last(std::min(std::ssize(draft->ids), window)));
    texts.push_back({draft->ids, options.key.Fold(draft->index)});
    longest = std::max(longest, std::ssize(visible.back()));
  }
  const int64_t steps = std::min(options.max_new_tokens - drawn - 1, window - longest);
  const int64_t last = drawn + 1 + steps;

  Decoder decoder(model, std::ssize(drafts), longest + steps);
  const Tensor logits = decoder.Prefill(visible);
  const Device device = logits.device();
  Sampler sampler(options.sampler, texts, logits.size(1), device, drawn);
  sampler.Draw(logits, decoder.ids(), decoder.positions());
  ++drawn;

  RepeatedWork step(
      device, [&] { sampler.Draw(decoder.Step(), decoder.ids(), decoder.positions()); }, options.cuda_graph);
  // A GPU idles while the host reads, so it takes a few steps at a time, at the risk of some past the end.
  const int64_t burst = device == Device::Cpu() ? 1 : Sampler::kMostUnread;
  while (true) {
    const std::vector<Ids> tokens = sampler.Read();
    for (size_t row = 0; row < drafts.size(); ++row) {
      for (const int64_t token : tokens[row]) drafts[row]->Add(token, options);
    }
    if (drawn == last || std::ranges::all_of(drafts, &Draft::has_stopped)) return drawn;
    for (const int64_t end = std::min(drawn + burst, last); drawn < end; ++drawn) step.Run();
  }
}

void Complete(const models::LanguageModel& model, std::vector<Draft>& drafts,
              const GenerateOptions& options) {
  for (int64_t drawn = 0; drawn < options.max_new_tokens;) {
    std::vector<Draft*> open;
    for (Draft& draft : drafts) {
      if (!draft.has_stopped) open.push_back(&draft);
    }
    if (open.empty()) return;
    drawn = DrawWithinWindow(model, open, drawn, options);
  }
}

}  // namespace

void GenerateOptions::Check() const {
  constexpr int64_t kMostBeams = 1024;
  CheckSamplerOptions(sampler);
  INFINI_CHECK(max_new_tokens >= 0 && batch_size > 0 && window.value_or(1) > 0,
               "generation needs a length of 0 or more, and a positive batch size and window");
  INFINI_CHECK(beams.count >= 1 && beams.count <= kMostBeams,
               "the number of beams must be from 1 to {}, not {}", kMostBeams, beams.count);
  INFINI_CHECK(std::abs(beams.length_penalty) <= 10, "length_penalty must be from -10 to 10, not {}",
               beams.length_penalty);
}

void CheckPrompt(const Ids& prompt, int64_t max_length) {
  INFINI_CHECK(!prompt.empty(), "a prompt needs at least one token");
  INFINI_CHECK(std::ssize(prompt) <= max_length,
               "the prompt's {} tokens are more than the model's context of {}", prompt.size(), max_length);
}

std::vector<Ids> GenerateAll(const models::LanguageModel& model, const std::vector<Ids>& prompts,
                             const GenerateOptions& options) {
  options.Check();
  for (const Ids& prompt : prompts) CheckPrompt(prompt, model.max_length());
  const NoGrad no_grad;
  const int64_t batch_size = options.beams.count > 1 ? 1 : options.batch_size;
  std::vector<Ids> texts;
  while (texts.size() < prompts.size()) {
    std::vector<Draft> drafts;
    for (int64_t i = std::ssize(texts); i < std::ssize(prompts) && std::ssize(drafts) < batch_size; ++i)
      drafts.push_back({i, prompts[i]});
    if (options.beams.count > 1) {
      for (const int64_t token : SearchBeams(model, drafts[0].ids, options)) drafts[0].Add(token, options);
    } else {
      Complete(model, drafts, options);
    }
    for (const Draft& draft : drafts) {
      texts.emplace_back(draft.ids.begin() + std::ssize(prompts[draft.index]), draft.ids.end());
      if (options.on_text) options.on_text(draft.index, texts.back());
    }
  }
  return texts;
}

}  // namespace infini_train::generate

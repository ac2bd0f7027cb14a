#include "example/common/generation_flags.h"

#include "example/common/flags.h"
#include "infini_train/core/error.h"

DEFINE_string(prompt, "", "Text to continue, in each sample and at the end");
DEFINE_bool(chat, false, "Treat --prompt as a user's message, in the model's chat format");
DEFINE_int64(text_length, 64, "The most new tokens in a sample");
DEFINE_int64(sample_every, 0, "Print a sample after every so many steps, and at the end");
DEFINE_int64(freq_generate_txt, 0, "Another name for --sample_every");
DEFINE_double(temperature, 1, "Of sampling. 0 always takes the likeliest token");
DEFINE_int64(top_k, 0, "Sample among only this many of the likeliest tokens. 0 is all");

namespace infini_train::example {

void CheckGenerationFlags() {
  for (const char* flag : {"text_length", "sample_every", "freq_generate_txt", "top_k"})
    CheckAtLeast(flag, 0);
  CheckNotBoth("sample_every", "freq_generate_txt");
  if (IsGiven("freq_generate_txt")) FLAGS_sample_every = FLAGS_freq_generate_txt;
  INFINI_CHECK(!FLAGS_chat || !FLAGS_prompt.empty(), "--chat needs a --prompt");
}

bool WantsSamples() { return FLAGS_text_length > 0 && (FLAGS_sample_every > 0 || IsGiven("prompt")); }

bool GeneratesOrScoresText() { return WantsSamples(); }

}  // namespace infini_train::example

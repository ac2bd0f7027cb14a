#include "example/common/generation_flags.h"

#include "example/common/flags.h"
#include "infini_train/core/error.h"

DEFINE_string(prompt, "", "Text to continue, in each sample and at the end");
DEFINE_string(prompt_file, "",
              "Prompts to continue, --batch_size at a time (here 32 by default): a text file with one on "
              "each line, or JSONL with a \"prompt\" in each row");
DEFINE_bool(chat, false,
            "Treat each prompt as a user's message, in the model's chat format. Without a prompt, hold a "
            "conversation with a message on each line of standard input");
DEFINE_string(system_prompt, "", "With --chat, the system message. Default: the chat format's own");
DEFINE_int64(text_length, 64, "The most new tokens in a sample. In a conversation the default is 1024");
DEFINE_int64(sample_every, 0, "Print a sample after every so many steps, and at the end");
DEFINE_int64(freq_generate_txt, 0, "Another name for --sample_every");
DEFINE_string(stop_ids, "", "Token ids that end a text besides the model's own, with commas between");

DEFINE_double(temperature, 1, "Of sampling. 0 always takes the likeliest token");
DEFINE_int64(top_k, 0, "Sample among only this many of the likeliest tokens. 0 is all");
DEFINE_double(top_p, 1, "Sample among the fewest of the likeliest tokens whose probabilities add up to this");
DEFINE_double(repetition_penalty, 1,
              "Above 1, tokens that the prompt or the text already has are less likely");
DEFINE_int64(num_beams, 1,
             "More than 1 searches for the likeliest text with so many beams, and does not sample");
DEFINE_double(
    length_penalty, 1,
    "A beam scores its log-probability over its length to this power, so more favours longer texts");

DEFINE_string(quantize, "none", "int8 rounds the linear layers' weights to 8 bits, to generate or evaluate");
DEFINE_string(
    input_choices, "",
    "Multiple-choice questions to score the final model on: JSONL with HellaSwag's ctx, endings and label");

namespace infini_train::example {
namespace {

bool HasPrompts() { return IsGiven("prompt") || !FLAGS_prompt_file.empty(); }

}  // namespace

void CheckGenerationFlags() {
  for (const char* flag : {"text_length", "sample_every", "freq_generate_txt", "top_k"})
    CheckAtLeast(flag, 0);
  CheckAtLeast("num_beams", 1);
  CheckNotBoth("sample_every", "freq_generate_txt");
  if (IsGiven("freq_generate_txt")) FLAGS_sample_every = FLAGS_freq_generate_txt;
  CheckNotBoth("prompt", "prompt_file");
  INFINI_CHECK(!FLAGS_chat || !(FLAGS_prompt + FLAGS_prompt_file).empty() ||
                   (!HasPrompts() && FLAGS_sample_every == 0),
               "--chat needs a --prompt for its samples");
  INFINI_CHECK(FLAGS_chat || FLAGS_system_prompt.empty(), "--system_prompt needs --chat");

  const bool shapes_draws =
      FLAGS_top_k > 0 || FLAGS_top_p != 1 || (FLAGS_temperature != 0 && FLAGS_temperature != 1);
  INFINI_CHECK(FLAGS_num_beams == 1 || !shapes_draws,
               "--num_beams does not sample, so it takes no --temperature, --top_k or --top_p");
  INFINI_CHECK(FLAGS_num_beams > 1 || FLAGS_length_penalty == 1, "--length_penalty needs --num_beams");

  if (FLAGS_quantize.empty()) FLAGS_quantize = "none";
  INFINI_CHECK(FLAGS_quantize == "none" || FLAGS_quantize == "int8",
               "--quantize must be none or int8, not '{}'", FLAGS_quantize);
  INFINI_CHECK(FLAGS_quantize == "none" || OnlyInfers(),
               "int8 weights can neither learn nor be written out, so --quantize needs --num_iteration 0 and "
               "no export");
}

bool WantsSamples() {
  return FLAGS_text_length > 0 && (FLAGS_sample_every > 0 || HasPrompts() || FLAGS_chat);
}

bool WantsConversation() { return FLAGS_chat && !HasPrompts(); }

bool GeneratesOrScoresText() { return WantsSamples() || !FLAGS_input_choices.empty(); }

bool OnlyInfers() {
  return FLAGS_num_iteration == 0 && (FLAGS_export_hf + FLAGS_export_llmc + FLAGS_lora_save_path).empty();
}

}  // namespace infini_train::example

#pragma once

#include <gflags/gflags.h>

DECLARE_string(prompt);
DECLARE_string(prompt_file);
DECLARE_bool(chat);
DECLARE_string(system_prompt);
DECLARE_int64(text_length);
DECLARE_int64(sample_every);
DECLARE_string(stop_ids);

DECLARE_double(temperature);
DECLARE_int64(top_k);
DECLARE_double(top_p);
DECLARE_double(repetition_penalty);
DECLARE_int64(num_beams);
DECLARE_double(length_penalty);

DECLARE_string(quantize);
DECLARE_string(input_choices);

namespace infini_train::example {

// CheckFlags' part for the flags above.
void CheckGenerationFlags();

// Whether the flags ask for any text.
bool WantsSamples();
// Whether that text answers messages from standard input.
bool WantsConversation();
// Whether they ask for anything that needs the model's tokenizer.
bool GeneratesOrScoresText();
// Whether the run neither trains its weights nor writes them out.
bool OnlyInfers();

}  // namespace infini_train::example

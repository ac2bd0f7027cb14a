#pragma once

#include <gflags/gflags.h>

DECLARE_string(prompt);
DECLARE_bool(chat);
DECLARE_int64(text_length);
DECLARE_int64(sample_every);
DECLARE_double(temperature);
DECLARE_int64(top_k);

namespace infini_train::example {

// CheckFlags' part for the flags above.
void CheckGenerationFlags();

// Whether the flags ask for any text.
bool WantsSamples();
// Whether they ask for anything that needs the model's tokenizer.
bool GeneratesOrScoresText();

}  // namespace infini_train::example

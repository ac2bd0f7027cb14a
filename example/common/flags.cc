#include "example/common/flags.h"

#include <numeric>

#include "example/common/generation_flags.h"
#include "infini_train/core/error.h"

DEFINE_string(model, "",
              "A preset with fresh weights (tiny, gpt2 or d12, d24, d36, d48, llama3.2-1b, llama3.2-3b, "
              "llama3.1-8b), a Hugging Face folder, a config.json, owner/name in the local Hugging Face "
              "cache, or a checkpoint, of which a new run takes only the weights");
DEFINE_string(llmc_filepath, "", "An llm.c weights file, instead of --model");
DEFINE_string(tokenizer, "",
              "A tokenizer.json or its folder. Default: the model's, else an id for each byte");
DEFINE_string(tokenizer_bin, "", "An llm.c tokenizer file, which can only decode samples");

DEFINE_string(input, "", "Training text, JSONL or JSON; or a quoted glob of such files");
DEFINE_string(input_val, "", "Validation text, JSONL or JSON");
DEFINE_string(input_bin, "", "A training token file, or a quoted glob of shards");
DEFINE_string(input_val_bin, "", "A validation token file, or a quoted glob of shards");
DEFINE_int32(batch_size, 4, "Sequences in a micro-batch of one data-parallel rank");
DEFINE_int32(sequence_length, 64, "Tokens in a sequence");
DEFINE_int64(total_batch_size, 0,
             "Tokens in a step, reached by accumulating micro-batches. 0 is one micro-batch for each "
             "data-parallel rank");
DEFINE_bool(shuffle, true, "Take the sequences in a fresh random order on each pass");
DEFINE_uint64(seed, 42, "Seeds fresh weights, the order of the data, and sampling");
DEFINE_bool(overfit_single_batch, false, "Train on the first step's sequences again and again");

DEFINE_int64(num_iteration, 10, "The step to end at. 0 only evaluates, generates or exports");
DEFINE_string(optimizer, "adamw", "adamw, adam, sgd or muon");
DEFINE_double(learning_rate, 1e-4, "The peak learning rate");
DEFINE_double(beta1, 0.9, "Adam's decay of the mean gradient");
DEFINE_double(beta2, 0.95, "Adam's decay of the mean squared gradient");
DEFINE_double(weight_decay, 0, "Decay of matrices and embeddings");
DEFINE_double(grad_clip, 1, "Scale gradients down to this global norm. 0 is off");
DEFINE_string(lr_schedule, "constant",
              "constant, cosine, linear, or wsd (constant, then linear over the last fifth)");
DEFINE_int64(warmup_iterations, 0, "Steps over which the learning rate rises to its peak");
DEFINE_double(final_lr_fraction, 0.1,
              "The last step's learning rate as a fraction of the peak, unless it is constant");
DEFINE_int64(val_loss_every, 0, "Validate after every so many steps, as well as at the end");
DEFINE_int64(val_max_steps, 0, "Validate on only this many micro-batches. 0 is all");

DEFINE_string(device, "auto", "cpu, cuda, cuda:N, or auto for a GPU if there is one");
DEFINE_string(
    dtype, "auto",
    "Of the products: float32, bfloat16, float16, float8, or auto for bfloat16 where the hardware has it");
DEFINE_string(
    recompute, "none",
    "What backward computes again to save memory: none, selective (the MLPs' hidden values) or full");
DEFINE_bool(cuda_graph, true, "On a GPU, replay each step as a CUDA graph. The results are the same");

DEFINE_string(save, "",
              "A folder for checkpoints. The last step is saved, and so is one that SIGTERM or Ctrl-C ends");
DEFINE_int64(save_interval, 0, "Also save after every so many steps");
DEFINE_int64(max_checkpoint_keep, 3, "Remove all but this many of the run's newest checkpoints. 0 keeps all");
DEFINE_bool(save_optimizer_state, true,
            "Without it checkpoints are smaller, but a resumed run's optimizer starts fresh");
DEFINE_string(
    load, "",
    "Resume from this checkpoint, or from the newest sound one in this --save folder. Flags that are "
    "left out default to the checkpoint's");

DEFINE_int32(lora_rank, 0, "Freeze the model and train LoRA adapters of this rank. 0 trains all weights");
DEFINE_double(lora_alpha, 16, "Adapters' updates are scaled by this over the rank");
DEFINE_string(lora_target_modules, "all-linear",
              "The layers to adapt, with commas between: Hugging Face's names such as q_proj or lm_head, "
              "all-linear for all but the head, or c_attn, c_proj, c_fc and c_fc2 in any model");
DEFINE_string(lora_load_path, "",
              "A PEFT folder of adapters to start from. It sets the rank, alpha and layers");
DEFINE_string(lora_save_path, "", "Write the final adapters to this folder, in PEFT's format");
DEFINE_string(export_hf, "", "Write the final model, adapters merged, as this Hugging Face folder");
DEFINE_string(export_llmc, "", "Write the final GPT-2, adapters merged, as this llm.c file");

DEFINE_string(metrics_file, "", "A file to which each step and validation appends a line of JSON");
DEFINE_string(tensorboard_dir, "", "A folder in which TensorBoard finds the same numbers");
DEFINE_string(profile, "",
              "Time the kernels of steps 3 to 5, print a summary, and write a Chrome trace to this file");

namespace infini_train::example {

void CheckAtLeast(const char* flag, int64_t least) {
  const int64_t value = std::stoll(gflags::GetCommandLineFlagInfoOrDie(flag).current_value);
  INFINI_CHECK(value >= least, "--{} must be at least {}, not {}", flag, least, value);
}

void CheckNotBoth(const char* first, const char* second) {
  const auto has_value = [](const char* flag) {
    return IsGiven(flag) && !gflags::GetCommandLineFlagInfoOrDie(flag).current_value.empty();
  };
  INFINI_CHECK(!has_value(first) || !has_value(second), "give --{} or --{}, not both", first, second);
}

void CheckFlags(bool brings_adapters, int data_parallel_ranks) {
  for (const char* flag : {"batch_size", "sequence_length"}) CheckAtLeast(flag, 1);
  for (const char* flag : {"total_batch_size", "num_iteration", "warmup_iterations", "val_loss_every",
                           "val_max_steps", "lora_rank", "save_interval", "max_checkpoint_keep"}) {
    CheckAtLeast(flag, 0);
  }
  CheckNotBoth("input", "input_bin");
  CheckNotBoth("input_val", "input_val_bin");
  CheckNotBoth("tokenizer", "tokenizer_bin");

  constexpr int64_t kMaxStepTokens = int64_t{1} << 28;
  // A resumed run keeps its step, and so on more ranks may need smaller micro-batches.
  const int64_t row_of_ranks = int64_t{FLAGS_sequence_length} * data_parallel_ranks;
  if (!IsGiven("batch_size") && !IsGiven("total_batch_size") && FLAGS_total_batch_size % row_of_ranks == 0) {
    const int64_t batch_size = std::gcd(FLAGS_batch_size, FLAGS_total_batch_size / row_of_ranks);
    gflags::SetCommandLineOptionWithMode("batch_size", std::to_string(batch_size).c_str(),
                                         gflags::SET_FLAGS_DEFAULT);
  }
  const int64_t micro_batch = FLAGS_batch_size * std::min(row_of_ranks, kMaxStepTokens + 1);
  if (FLAGS_total_batch_size == 0) FLAGS_total_batch_size = micro_batch;
  INFINI_CHECK(FLAGS_total_batch_size <= kMaxStepTokens,
               "a step of {} tokens is more than the limit of {}; lower --batch_size or --total_batch_size",
               FLAGS_total_batch_size, kMaxStepTokens);
  INFINI_CHECK(FLAGS_total_batch_size % micro_batch == 0,
               "--total_batch_size counts tokens, and {}{} is not a multiple of --batch_size times "
               "--sequence_length{}, {}",
               IsGiven("total_batch_size") ? "" : "the checkpoint's ", FLAGS_total_batch_size,
               data_parallel_ranks > 1 ? " times the data-parallel ranks" : "", micro_batch);
  INFINI_CHECK(FLAGS_final_lr_fraction >= 0 && FLAGS_final_lr_fraction <= 1,
               "--final_lr_fraction must be from 0 to 1, not {}", FLAGS_final_lr_fraction);

  INFINI_CHECK(FLAGS_num_iteration == 0 || !FLAGS_input.empty() || !FLAGS_input_bin.empty(),
               "training needs --input (text) or --input_bin (tokens); see --help");
  INFINI_CHECK(!IsGiven("val_loss_every") || FLAGS_val_loss_every == 0 ||
                   !(FLAGS_input_val + FLAGS_input_val_bin).empty(),
               "--val_loss_every needs --input_val or --input_val_bin");
  INFINI_CHECK(!IsGiven("save_interval") || FLAGS_save_interval == 0 || !FLAGS_save.empty(),
               "--save_interval needs --save");
  const bool has_adapters = FLAGS_lora_rank > 0 || !FLAGS_lora_load_path.empty() || brings_adapters;
  INFINI_CHECK(FLAGS_lora_save_path.empty() || has_adapters,
               "--lora_save_path needs --lora_rank or --lora_load_path");
  // A forgotten rank would train every weight at a learning rate meant for LoRA.
  for (const char* flag : {"lora_alpha", "lora_target_modules"}) {
    INFINI_CHECK(!IsGiven(flag) || has_adapters || IsGiven("lora_rank"), "--{} needs --lora_rank", flag);
  }
  INFINI_CHECK(FLAGS_profile.empty() || FLAGS_num_iteration > 0, "--profile needs steps to time");
  CheckGenerationFlags();
}

}  // namespace infini_train::example

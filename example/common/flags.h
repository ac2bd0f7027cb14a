#pragma once

#include <gflags/gflags.h>

DECLARE_string(model);
DECLARE_string(llmc_filepath);
DECLARE_string(tokenizer);
DECLARE_string(tokenizer_bin);

DECLARE_string(input);
DECLARE_string(input_val);
DECLARE_string(input_bin);
DECLARE_string(input_val_bin);
DECLARE_int32(batch_size);
DECLARE_int32(sequence_length);
DECLARE_int64(total_batch_size);
DECLARE_bool(shuffle);
DECLARE_uint64(seed);
DECLARE_bool(overfit_single_batch);

DECLARE_int64(num_iteration);
DECLARE_string(optimizer);
DECLARE_double(learning_rate);
DECLARE_double(beta1);
DECLARE_double(beta2);
DECLARE_double(weight_decay);
DECLARE_double(grad_clip);
DECLARE_string(lr_schedule);
DECLARE_int64(warmup_iterations);
DECLARE_double(final_lr_fraction);
DECLARE_int64(val_loss_every);
DECLARE_int64(val_max_steps);

DECLARE_string(device);
DECLARE_string(dtype);
DECLARE_string(recompute);
DECLARE_bool(cuda_graph);

DECLARE_string(save);
DECLARE_int64(save_interval);
DECLARE_int64(max_checkpoint_keep);
DECLARE_bool(save_optimizer_state);
DECLARE_string(load);

DECLARE_int32(lora_rank);
DECLARE_double(lora_alpha);
DECLARE_string(lora_target_modules);
DECLARE_string(lora_load_path);
DECLARE_string(lora_save_path);
DECLARE_string(export_hf);
DECLARE_string(export_llmc);

DECLARE_string(metrics_file);
DECLARE_string(tensorboard_dir);
DECLARE_string(profile);

namespace infini_train::example {

// Whether the command line set the flag.
inline bool IsGiven(const char* flag) { return !gflags::GetCommandLineFlagInfoOrDie(flag).is_default; }

void CheckAtLeast(const char* flag, int64_t least);
void CheckNotBoth(const char* first, const char* second);

// Fails on a value out of range or on flags that contradict each other, and resolves aliases. A checkpoint
// that `brings_adapters` stands in for --lora_rank.
void CheckFlags(bool brings_adapters, int data_parallel_ranks);

}  // namespace infini_train::example

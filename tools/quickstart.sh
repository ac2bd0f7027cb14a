#!/usr/bin/env bash
# Installs what is missing, builds, and trains a small byte-level GPT on this repository's own text.
# Arguments go to build/gpt2, and override the ones below.
set -euo pipefail
caller=$PWD
cd "$(dirname "$0")/.."
source tools/setup.sh
build gpt2 llama3 infini_tokenize infini_run

root=$PWD
cat README.md docs/*.md infini_train/*/*.h >build/quickstart.txt
defaults=(--batch_size 16 --sequence_length 64 --num_iteration 800 --learning_rate 4e-3 --lr_schedule cosine
  --warmup_iterations 30 --prompt "The " --text_length 300 --temperature 0.7)
[[ " $* " =~ " --"(model|llmc_filepath|load)[\ =] ]] || defaults+=(--model tiny)
[[ " $* " =~ " --input"(_bin)?[\ =] ]] || defaults+=(--input "$root/build/quickstart.txt")
cd "$caller"
exec "$root/build/gpt2" "${defaults[@]}" "$@"

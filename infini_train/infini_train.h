#pragma once

// The whole library. docs/library.md is a tour.
#include "infini_train/core/profiler.h"
#include "infini_train/core/repeated_work.h"
#include "infini_train/core/stream.h"
#include "infini_train/data/loader.h"
#include "infini_train/data/stream_decoder.h"
#include "infini_train/generate/generate.h"
#include "infini_train/io/safetensors.h"
#include "infini_train/models/export.h"
#include "infini_train/models/lora.h"
#include "infini_train/models/peft.h"
#include "infini_train/nn/layers.h"
#include "infini_train/ops/ops.h"
#include "infini_train/optim/muon.h"
#include "infini_train/train/checkpoint_writer.h"
#include "infini_train/train/profile_report.h"
#include "infini_train/train/trainer.h"

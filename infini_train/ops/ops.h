#pragma once

// Every differentiable function, and what is needed to differentiate it.
#include "infini_train/autograd/engine.h"
#include "infini_train/autograd/mode.h"
#include "infini_train/autograd/recompute.h"
#include "infini_train/ops/attention.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/create.h"
#include "infini_train/ops/elementwise.h"
#include "infini_train/ops/embedding.h"
#include "infini_train/ops/feed_forward.h"
#include "infini_train/ops/linear.h"
#include "infini_train/ops/lora.h"
#include "infini_train/ops/loss.h"
#include "infini_train/ops/norm.h"
#include "infini_train/ops/reduce.h"
#include "infini_train/ops/shape.h"

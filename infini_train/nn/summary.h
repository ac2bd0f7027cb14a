#pragma once

#include <string>

#include "infini_train/nn/module.h"

namespace infini_train::nn {

// A line for each parameter, with its shape and size, and one for the total.
std::string Summary(const Module& module);

}  // namespace infini_train::nn

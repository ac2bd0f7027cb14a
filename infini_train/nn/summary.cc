#include "infini_train/nn/summary.h"

namespace infini_train::nn {

std::string Summary(const Module& module) {
  const std::vector<Parameter> parameters = module.Parameters();
  size_t width = std::string_view("total").size();
  for (const Parameter& parameter : parameters) width = std::max(width, parameter.name.size());
  const auto line = [&](std::string_view name, std::string_view shape, int64_t count, std::string_view note) {
    return fmt::format("{:<{}}  {:<16} {:>11}{}\n", name, width, shape, count, note);
  };
  std::string text;
  for (const Parameter& parameter : parameters) {
    text += line(parameter.name, ToString(parameter.shape), parameter.shape.numel(),
                 parameter.value.requires_grad() ? "" : "  frozen");
  }
  return text + line("total", "", module.ParameterCount(), "");
}

}  // namespace infini_train::nn

#include "infini_train/io/weights.h"

#include "infini_train/io/safetensors.h"

namespace infini_train::io {

void SaveWeights(const nn::Module& module, const std::filesystem::path& path) {
  WriteSafetensors(path, module.State(), {{"format", "pt"}});
}

void LoadWeights(nn::Module& module, const std::filesystem::path& path, Device device) {
  const SafetensorsFile file(path);
  const nn::StateDict expected = module.State();
  for (const auto& [name, tensor] : expected) {
    const DType dtype = file.Find(name, tensor.shape()).dtype;
    INFINI_CHECK(IsFloating(dtype), "{}: the weight '{}' is {}, not floating", path.string(), name, dtype);
  }
  for (const auto& [name, entry] : file.entries())
    INFINI_CHECK(expected.contains(name), "{}: the module has no parameter '{}'", path.string(), name);
  module.Allocate(device);
  for (const auto& [name, tensor] : module.State()) file.Read(name, tensor);
}

nn::StateDict ReadSafetensors(const std::filesystem::path& path, Device device) {
  const SafetensorsFile file(path);
  nn::StateDict tensors;
  for (const auto& [name, entry] : file.entries())
    file.Read(name, tensors[name] = Tensor::Empty(entry.shape, entry.dtype, device));
  return tensors;
}

}  // namespace infini_train::io

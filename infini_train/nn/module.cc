#include "infini_train/nn/module.h"

#include <algorithm>

#include "infini_train/core/backend.h"
#include "infini_train/core/progress.h"
#include "infini_train/core/repeated_work.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/ops/create.h"

namespace infini_train::nn {
namespace {

// The values that a whole parameter would have there.
void Draw(const Piece& piece, const Shape& whole, Init init, RandomKey key) {
  if (init.stddev == 0) return raw::Fill(piece.values, init.mean);
  Box rows = Box::Whole(whole);
  if (piece.box != rows) {
    rows = rows.Narrow(0, piece.box.start[0], piece.box.sizes[0]);
    key = key.Skip(rows.start[0] * whole.Without(0).numel());
  }
  const Piece noise{rows, Normal(rows.sizes, key, init.stddev, DType::kFloat32, piece.values.device())};
  raw::MapInto(kernels::Affine{.shift = init.mean}, {piece.values, noise.At(piece.box)});
}

int64_t UnallocatedBytes(const std::vector<Parameter>& parameters) {
  int64_t bytes = 0;
  for (const Parameter& x : parameters) bytes += x.value.device() == Device::Meta() ? x.value.bytes() : 0;
  return bytes;
}

// Asks for all at once, and touches none. Weight by weight, an absurd model would fill the device first.
void CheckRoomForWeights(int64_t bytes, Device device) {
  constexpr int64_t kGiB = 1 << 30;
  const MemoryStats held = CachingAllocator::Of(device).stats();
  const int64_t needed = bytes - (held.reserved - held.used);
  if (needed < kGiB) return;
  Backend& backend = BackendOf(device);
  if (void* memory = backend.Allocate(device.index, needed))
    return backend.Free(device.index, memory, needed);
  throw OutOfMemory(fmt::format("{} is out of memory: needed {:.2f} GiB more for the weights alone", device,
                                static_cast<double>(needed) / kGiB));
}

}  // namespace

void Parameter::MoveTo(DType dtype, Device device) const {
  if (value.dtype() == dtype && value.device() == device) return;
  value.SetData(device == Device::Meta() ? Tensor::Empty(value.shape(), dtype, device)
                                         : raw::Clone(value, dtype, device));
}

void CopyState(const StateDict& to, const StateDict& from) {
  for (const auto& [name, tensor] : from)
    INFINI_CHECK(to.contains(name), "the state has an unexpected tensor '{}'", name);
  for (const auto& [name, tensor] : to) {
    INFINI_CHECK(from.contains(name), "the state lacks the tensor '{}'", name);
    INFINI_CHECK(from.at(name).shape() == tensor.shape(), "the state's '{}' has shape {}, not {}", name,
                 from.at(name).shape(), tensor.shape());
  }
  for (const auto& [name, tensor] : to) raw::Copy(tensor, from.at(name));
}

void Module::Initialize(Device device, uint64_t seed) {
  std::vector<Parameter> fresh = Parameters();
  std::erase_if(fresh, [](const Parameter& parameter) { return parameter.value.device() != Device::Meta(); });
  const int64_t bytes = UnallocatedBytes(fresh);
  CheckRoomForWeights(bytes, device);
  ProgressMeter meter("initializing", bytes);
  for (const Parameter& parameter : fresh) {
    parameter.value.SetData(Zeros(parameter.value.shape(), parameter.value.dtype(), device));
    const Part part = parameter.PartOf(parameter.value);
    for (const Piece& piece : part.pieces)
      Draw(piece, part.whole, parameter.init, RandomKey(seed).Fold(parameter.name));
    meter.Advance(parameter.value.bytes());
  }
}

void Module::Allocate(Device device) {
  CheckRoomForWeights(UnallocatedBytes(Parameters()), device);
  for (const Parameter& parameter : Parameters()) {
    const Tensor& value = parameter.value;
    if (value.device() == Device::Meta()) value.SetData(Zeros(value.shape(), value.dtype(), device));
  }
}

void Module::To(Device device) {
  for (const Parameter& parameter : Parameters()) parameter.MoveTo(parameter.value.dtype(), device);
}

void Module::To(DType dtype) {
  for (const Parameter& parameter : Parameters()) parameter.MoveTo(dtype, parameter.value.device());
}

void Module::Train(bool training) {
  if (std::exchange(training_, training) != training) RepeatedWork::Invalidate();
  for (const Slot& child : children_) child.module->Train(training);
}

std::vector<Parameter> Module::Parameters() const {
  std::vector<Parameter> all;
  const auto collect = [&](const std::string& prefix, const Module& module) {
    for (const Parameter& parameter : module.parameters_) {
      const auto is_tied = [&](const Parameter& other) { return other.value.IsSame(parameter.value); };
      if (std::any_of(all.begin(), all.end(), is_tied)) continue;
      all.push_back(parameter);
      all.back().name.insert(0, prefix);
    }
  };
  collect("", *this);
  for (const auto& [name, module] : Descendants()) collect(name + ".", *module);
  return all;
}

int64_t Module::ParameterCount() const {
  int64_t count = 0;
  for (const Parameter& parameter : Parameters()) count += parameter.shape.numel();
  return count;
}

StateDict Module::State() const {
  StateDict state;
  for (const Parameter& parameter : Parameters()) state[parameter.name] = parameter.Unpadded(parameter.value);
  return state;
}

PartDict Module::Parts() const {
  PartDict parts;
  for (const Parameter& parameter : Parameters())
    parts.emplace(parameter.name, parameter.PartOf(parameter.value));
  return parts;
}

std::vector<std::pair<std::string, std::shared_ptr<Module>>> Module::Descendants() const {
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> all;
  for (const Slot& child : children_) {
    all.emplace_back(child.name, child.module);
    for (const auto& [name, module] : child.module->Descendants())
      all.emplace_back(child.name + "." + name, module);
  }
  return all;
}

Module& Module::Descendant(std::string_view name) const {
  for (const Slot& child : children_) {
    if (name == child.name) return *child.module;
    if (name.starts_with(child.name + "."))
      return child.module->Descendant(name.substr(child.name.size() + 1));
  }
  Fail("there is no module named '{}'", name);
}

void Module::Replace(std::string_view name, std::shared_ptr<Module> module) {
  RepeatedWork::Invalidate();
  for (Slot& child : children_) {
    if (name.starts_with(child.name + "."))
      return child.module->Replace(name.substr(child.name.size() + 1), module);
    if (name != child.name) continue;
    INFINI_CHECK(module != nullptr && child.accepts(*module), "the replacement for '{}' is of another class",
                 name);
    module->Train(child.module->training());
    child.module = std::move(module);
    return;
  }
  Fail("there is no module named '{}'", name);
}

Tensor Module::AddParameter(std::string name, const Shape& shape, Init init, int64_t rows) {
  const Tensor value =
      Tensor::Empty(rows > shape[0] ? shape.With(0, rows) : shape, DType::kFloat32, Device::Meta());
  return AddParameter({std::move(name), value.set_requires_grad(), shape, init});
}

Tensor Module::AddParameter(Parameter parameter) {
  CheckNewName(parameter.name);
  return parameters_.emplace_back(std::move(parameter)).value;
}

Tensor Module::UntieParameter(const Tensor& value) {
  Tensor copy = raw::Clone(value, value.dtype(), value.device()).set_requires_grad(value.requires_grad());
  for (Parameter& parameter : parameters_) {
    if (parameter.value.IsSame(value)) parameter.value = copy;
  }
  return copy;
}

const Slot* Module::AddSlot(Slot slot) {
  CheckNewName(slot.name);
  return &children_.emplace_back(std::move(slot));
}

void Module::CheckNewName(const std::string& name) const {
  const auto has_name = [&](const auto& member) { return member.name == name; };
  INFINI_CHECK(std::none_of(parameters_.begin(), parameters_.end(), has_name) &&
                   std::none_of(children_.begin(), children_.end(), has_name),
               "a module has two members named '{}'", name);
}

}  // namespace infini_train::nn

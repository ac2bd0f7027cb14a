#include "infini_train/train/checkpoint_writer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <span>

#include "infini_train/io/safetensors.h"
#include "infini_train/kernels/raw.h"
#include "infini_train/train/stored_state.h"

namespace infini_train::train {
namespace {

namespace fs = std::filesystem;

// On the calling thread alone, which leaves the others to training.
bool IsAllFinite(const Tensor& host) {
  bool finite = true;
  DispatchDType(AllTypes(), host.dtype(), "checkpoint", [&]<typename T>() {
    finite = std::ranges::all_of(std::span(host.data<T>(), host.numel()),
                                 [](T value) { return std::isfinite(Convert<double>(value)); });
  });
  return finite;
}

}  // namespace

CheckpointWriter::CheckpointWriter(const CheckpointRoot& root, const nn::Module& model,
                                   const optim::Optimizer& optimizer, RunRecord record,
                                   const CheckpointOptions& options)
    : root_(root), keep_(options.keep), manifest_{.run_id = root.run_id(), .record = std::move(record)} {
  const auto add = [&](std::vector<std::string>& list, const char* file, const nn::StateDict& state) {
    list.emplace_back(file);
    tensors_[file] = state;
  };
  const StoredState state(model, manifest_.record);
  add(manifest_.model_files, "model.safetensors", state.weights);
  if (manifest_.record.lora) add(manifest_.base_sample_files, "base_samples.safetensors", state.base_samples);
  if (options.optimizer_state) add(manifest_.optimizer_files, "optimizer.safetensors", optimizer.State());

  for (const auto& [name, path] : options.companions) {
    companions_[name] = io::ReadFile(path);
    in_use_.insert(canonical(absolute(path).parent_path()));
  }
  ManifestToJson(manifest_);  // Fails now on a model that the JSON cannot describe.
  CheckRoom();
}

void CheckpointWriter::CheckRoom() const {
  uintmax_t bytes = 0;
  for (const auto& [file, state] : tensors_) {
    for (const auto& [name, tensor] : state) bytes += tensor.bytes();
  }
  const uintmax_t available = space(root_.folder()).available;
  INFINI_CHECK(bytes <= available, "cannot save into {}: a checkpoint takes {} MiB, and only {} MiB are free",
               root_.folder().string(), bytes >> 20, available >> 20);
}

void CheckpointWriter::Save(const Progress& progress) {
  Wait();
  TensorFiles snapshot = tensors_;
  for (auto& [file, state] : snapshot) {
    for (auto& [name, tensor] : state) tensor = raw::Clone(tensor, tensor.dtype(), Device::Cpu());
  }
  manifest_.progress = progress;
  saving_ = std::async(std::launch::async, [this, snapshot = std::move(snapshot)] {
    root_.Add(manifest_.progress.steps,
              [&](const fs::path& folder) { WriteFiles(folder, snapshot, manifest_); });
    root_.Prune(keep_, in_use_);
  });
}

void CheckpointWriter::WriteFiles(const fs::path& folder, const TensorFiles& snapshot,
                                  Manifest manifest) const {
  for (const auto& [file, state] : snapshot) {
    for (const auto& [name, tensor] : state) INFINI_CHECK(IsAllFinite(tensor), "'{}' is not finite", name);
    io::WriteSafetensors(folder / file, state);
  }
  for (const auto& [file, bytes] : companions_) io::WriteFile(folder / file, bytes);
  for (const fs::path& file : fs::directory_iterator(folder))
    manifest.files[file.filename()] = FileDigest::Of(file);
  io::WriteFile(folder / kManifestFile, ManifestToJson(manifest));
}

void CheckpointWriter::Poll() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) Wait();
}

void CheckpointWriter::Wait() {
  if (saving_.valid()) saving_.get();
}

}  // namespace infini_train::train

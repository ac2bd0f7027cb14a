#include "infini_train/train/checkpoint_writer.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <span>
#include <type_traits>

#include <nlohmann/json.hpp>

#include "infini_train/kernels/raw.h"
#include "infini_train/parallel/agreement.h"
#include "infini_train/parallel/model.h"
#include "infini_train/train/stored_state.h"

namespace infini_train::train {
namespace {

namespace fs = std::filesystem;

// On the calling thread alone, which leaves the others to training. Counting, unlike stopping, vectorises.
bool IsAllFinite(const Tensor& host) {
  int64_t finite = 0;
  DispatchDType(AllTypes(), host.dtype(), "checkpoint", [&]<typename T>() {
    using Real = std::conditional_t<std::is_same_v<T, double>, double, float>;
    finite = std::ranges::count_if(std::span(host.data<T>(), host.numel()),
                                   [](T value) { return std::isfinite(Convert<Real>(value)); });
  });
  return finite == host.numel();
}

Tensor FiniteOnHost(const std::string& key, const Tensor& tensor) {
  const bool is_ready = tensor.device() == Device::Cpu() && tensor.is_contiguous();
  Tensor host = is_ready ? tensor : raw::Clone(tensor, tensor.dtype(), Device::Cpu());
  INFINI_CHECK(IsAllFinite(host), "'{}' is not finite", key);
  return host;
}

FileDigest WriteTensorFile(const fs::path& path, const TensorFile& file) {
  std::map<std::string, io::LazyTensor> tensors;
  for (const auto& item : file.tensors) {
    tensors[item.first] = {item.second.dtype(), item.second.shape(),
                           [&item] { return FiniteOnHost(item.first, item.second); }};
  }
  FileDigest digest;
  io::WriteLazySafetensors(path, tensors, file.places, [&](std::string_view bytes) { digest.Append(bytes); });
  return digest;
}

}  // namespace

CheckpointWriter::CheckpointWriter(const CheckpointRoot& root, const nn::Module& model,
                                   const optim::Optimizer& optimizer, RunRecord record,
                                   const CheckpointOptions& options)
    : root_(root),
      ranks_(parallel::MeshOf(model).world.OnCpu().Split(0)),
      keep_(options.keep),
      manifest_{
          .format_version = ranks_.size() > 1 ? 2 : 1, .run_id = root.run_id(), .record = std::move(record)} {
  const auto add = [&](std::vector<std::string>& list, std::string_view kind, const nn::PartDict& state) {
    for (int rank = 0; rank < ranks_.size(); ++rank)
      list.push_back(
          fmt::format("{}{}.safetensors", kind, ranks_.size() > 1 ? fmt::format("-{:05}", rank) : ""));
    tensors_.emplace(list[ranks_.rank()], state);
  };
  const StoredState state(model, manifest_.record);
  add(manifest_.model_files, "model", state.weights);
  if (manifest_.record.lora) add(manifest_.base_sample_files, "base_samples", state.base_samples);
  if (options.optimizer_state) add(manifest_.optimizer_files, "optimizer", optimizer.Parts());

  for (const auto& [name, path] : options.companions) {
    companions_[name] = io::ReadFile(path);
    in_use_.insert(canonical(absolute(path).parent_path()));
  }
  ManifestToJson(manifest_);  // Fails now on a model that the JSON cannot describe.
  CheckRoom();
}

void CheckpointWriter::CheckRoom() const {
  int64_t own_bytes = 0;
  for (const auto& [name, file] : tensors_) {
    for (const auto& [key, tensor] : file.tensors) own_bytes += tensor.bytes();
  }
  const auto bytes = static_cast<uintmax_t>(parallel::Combine(ranks_, own_bytes));
  const uintmax_t available = space(root_.folder()).available;
  INFINI_CHECK(bytes <= available, "cannot save into {}: a checkpoint takes {} MiB, and only {} MiB are free",
               root_.folder().string(), bytes >> 20, available >> 20);
}

void CheckpointWriter::Save(const Progress& progress) {
  Wait();
  TensorFiles snapshot = tensors_;
  for (auto& [name, file] : snapshot) {
    for (auto& [key, tensor] : file.tensors) tensor = raw::Clone(tensor, tensor.dtype(), Device::Cpu());
  }
  manifest_.progress = progress;
  saving_ = std::async(std::launch::async, [this, snapshot = std::move(snapshot)] { Write(snapshot); });
}

void CheckpointWriter::SaveNow(const Progress& progress) {
  Wait();
  manifest_.progress = progress;
  Write(tensors_);
}

void CheckpointWriter::Write(const TensorFiles& files) const {
  root_.Add(
      manifest_.progress.steps, [&](const fs::path& folder) { WriteFiles(folder, files, manifest_); },
      ranks_);
  root_.Prune(keep_, in_use_);
}

void CheckpointWriter::WriteFiles(const fs::path& folder, const TensorFiles& files, Manifest manifest) const {
  nlohmann::json digests = nlohmann::json::object();
  parallel::Together(ranks_, [&] {
    for (const auto& [name, file] : files) {
      const FileDigest digest = WriteTensorFile(folder / name, file);
      digests[name] = {digest.bytes, digest.crc32};
    }
  });
  for (const std::string& text : ranks_.AllGatherBytes(digests.dump())) {
    digests = nlohmann::json::parse(text);
    for (const auto& [name, digest] : digests.items()) manifest.files[name] = {digest[0], digest[1]};
  }
  parallel::OnFirstRank(ranks_, [&] {
    for (const auto& [name, bytes] : companions_) {
      io::WriteFile(folder / name, bytes);
      manifest.files[name].Append(bytes);
    }
    io::WriteFile(folder / kManifestFile, ManifestToJson(manifest));
  });
}

void CheckpointWriter::Poll() {
  if (saving_.valid() && saving_.wait_for(std::chrono::seconds(0)) == std::future_status::ready) Wait();
}

void CheckpointWriter::Wait() {
  if (saving_.valid()) saving_.get();
}

}  // namespace infini_train::train

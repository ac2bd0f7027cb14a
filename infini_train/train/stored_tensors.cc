#include "infini_train/train/stored_tensors.h"

#include <algorithm>

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "infini_train/core/progress.h"
#include "infini_train/io/json.h"

namespace infini_train::train {
namespace {

// The rows of a matrix that this one of its holders writes. The first one writes all of anything else.
std::optional<nn::Box> RowsToWrite(const nn::Box& box, nn::Copy copy) {
  if (box.sizes.rank() < 2 || copy.count == 1) return copy.index == 0 ? std::optional(box) : std::nullopt;
  const int64_t first = box.sizes[0] * copy.index / copy.count;
  return box.Overlap(box.Narrow(0, first, box.sizes[0] * (copy.index + 1) / copy.count - first));
}

std::string PieceKey(const std::string& name, const nn::Box& box) {
  std::vector<std::string> ranges(box.sizes.rank());
  for (int dim = 0; dim < box.sizes.rank(); ++dim)
    ranges[dim] = fmt::format("{}:{}", box.start[dim], box.start[dim] + box.sizes[dim]);
  return fmt::format("{}[{}]", name, fmt::join(ranges, ","));
}

std::vector<int64_t> ListOf(const Shape& shape) { return {shape.begin(), shape.end()}; }

bool LiesWithin(const nn::Box& box, const Shape& whole) {
  if (box.start.rank() != whole.rank() || box.sizes.rank() != whole.rank()) return false;
  return box.sizes.numel() == 0 || box.Overlap(nn::Box::Whole(whole)) == box;
}

// Few boxes share a row, so this takes little more than the sorting.
bool AnyOverlap(std::vector<nn::Box> boxes) {
  std::ranges::sort(boxes, {}, [](const nn::Box& box) { return box.start[0]; });
  for (auto box = boxes.begin(); box != boxes.end(); ++box) {
    for (auto next = box + 1; next != boxes.end() && next->start[0] < box->start[0] + box->sizes[0]; ++next) {
      if (box->Overlap(*next)) return true;
    }
  }
  return false;
}

}  // namespace

TensorFile::TensorFile(const nn::PartDict& state) {
  for (const auto& [name, part] : state) {
    for (const nn::Piece& piece : part.pieces) {
      const std::optional<nn::Box> box = RowsToWrite(piece.box, part.copy);
      if (!box) continue;
      const std::string key = box->sizes == part.whole ? name : PieceKey(name, *box);
      tensors[key] = piece.At(*box);
      if (key == name) continue;
      places[key] =
          nlohmann::json{{"name", name}, {"shape", ListOf(part.whole)}, {"start", ListOf(box->start)}}.dump();
    }
  }
}

StoredTensors::StoredTensors(std::filesystem::path folder, const std::vector<std::string>& files)
    : folder_(std::move(folder)) {
  for (const std::string& file_name : files) {
    const auto file = std::make_shared<const io::SafetensorsFile>(folder_ / file_name);
    for (const auto& [key, entry] : file->entries()) {
      if (!file->metadata().contains(key)) {
        tensors_[key] = {entry.shape, {{file, key, nn::Box::Whole(entry.shape)}}};
        continue;
      }
      const nlohmann::json place = io::ParseJson(file->metadata().at(key), file->path());
      const nlohmann::json& name = io::Field(place, "name");
      const std::optional<Shape> whole = io::AsShape(io::Field(place, "shape"));
      const std::optional<Shape> start = io::AsShape(io::Field(place, "start"));
      INFINI_CHECK(name.is_string() && whole && start && LiesWithin({*start, entry.shape}, *whole),
                   "{}: the piece '{}' has no place within a tensor", file->path().string(), key);
      Stored& stored = tensors_.try_emplace(name.get<std::string>(), Stored{*whole}).first->second;
      INFINI_CHECK(stored.whole == *whole,
                   "{}: the piece '{}' is of a tensor of shape {}, but others are of {}",
                   file->path().string(), key, *whole, stored.whole);
      stored.pieces.push_back({file, key, {*start, entry.shape}});
    }
  }
}

void StoredTensors::CheckSameAs(const nn::PartDict& state) const {
  for (const auto& [name, part] : state) {
    INFINI_CHECK(contains(name), "the checkpoint {} lacks the tensor '{}'", folder_.string(), name);
    const auto& [whole, pieces] = tensors_.at(name);
    INFINI_CHECK(whole == part.whole, "{}: the tensor '{}' has shape {}, but the model needs {}",
                 pieces[0].file->path().string(), name, whole, part.whole);
    int64_t values = 0;
    std::vector<nn::Box> boxes;
    for (const StoredPiece& piece : pieces) values += boxes.emplace_back(piece.box).sizes.numel();
    INFINI_CHECK(values == whole.numel(), "the checkpoint {} has {} values of the {} in '{}'",
                 folder_.string(), values, whole.numel(), name);
    INFINI_CHECK(!AnyOverlap(boxes), "the checkpoint {} has pieces of '{}' that overlap", folder_.string(),
                 name);
  }
  for (const auto& [name, stored] : tensors_) {
    INFINI_CHECK(state.contains(name), "the checkpoint {} has the unexpected tensor '{}'", folder_.string(),
                 name);
  }
}

void StoredTensors::Read(const std::string& name, const nn::Piece& to) const {
  for (const auto& [file, key, box] : tensors_.at(name).pieces) file->Read(key, box, to);
}

void StoredTensors::Read(const nn::PartDict& state) const {
  int64_t bytes = 0;
  for (const auto& [name, part] : state) {
    for (const nn::Piece& piece : part.pieces) bytes += piece.values.bytes();
  }
  ProgressMeter meter("loading the checkpoint", bytes);
  for (const auto& [name, part] : state) {
    for (const nn::Piece& piece : part.pieces) {
      Read(name, piece);
      meter.Advance(piece.values.bytes());
    }
  }
}

}  // namespace infini_train::train

#include "infini_train/io/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <vector>

#include <nlohmann/json.hpp>

#include "infini_train/core/progress.h"
#include "infini_train/io/json.h"
#include "infini_train/io/tensor_bytes.h"

namespace infini_train::io {
namespace {

using StoredDType = std::pair<std::string_view, DType>;
constexpr std::array<StoredDType, 9> kStoredDTypes = {{{"BOOL", DType::kBool},
                                                       {"U8", DType::kUInt8},
                                                       {"I8", DType::kInt8},
                                                       {"I32", DType::kInt32},
                                                       {"I64", DType::kInt64},
                                                       {"F16", DType::kFloat16},
                                                       {"BF16", DType::kBFloat16},
                                                       {"F32", DType::kFloat32},
                                                       {"F64", DType::kFloat64}}};
constexpr int64_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

// The JSON text that follows the file's first eight bytes, which give its length.
std::string_view SafetensorsHeader(const MappedFile& file) {
  const std::string_view bytes = file.bytes();
  const std::string name = file.path().string();
  RejectLfsPointer(file.path(), bytes);
  INFINI_CHECK(bytes.size() > kLengthBytes, "{} is truncated: it has only {} bytes", name, bytes.size());
  uint64_t length = 0;
  std::memcpy(&length, bytes.data(), kLengthBytes);
  INFINI_CHECK(length <= kMaxHeaderBytes && bytes[kLengthBytes] == '{', "{} is not a safetensors file", name);
  INFINI_CHECK(kLengthBytes + length <= bytes.size(), "{} is truncated: it ends inside its header", name);
  return bytes.substr(kLengthBytes, length);
}

// The offset still counts from the end of the header.
SafetensorsFile::Entry ParseEntry(const nlohmann::json& fields, const std::string& where) {
  const auto dtype_name = fields.at("dtype").get<std::string>();
  const auto* const known = std::ranges::find(kStoredDTypes, dtype_name, &StoredDType::first);
  INFINI_CHECK(known != kStoredDTypes.end(), "{} has the unsupported dtype {}", where, dtype_name);
  const nlohmann::json& sizes = fields.at("shape");
  INFINI_CHECK(std::ssize(sizes.get_ref<const nlohmann::json::array_t&>()) <= kMaxRank,
               "{} has more than {} dimensions", where, kMaxRank);
  const std::optional<Shape> shape = AsShape(sizes);
  INFINI_CHECK(shape, "{} has the impossible shape {}", where, sizes.dump());

  const nlohmann::json& offsets = fields.at("data_offsets");
  const std::optional<int64_t> begin = AsCount(offsets.at(0));
  const SafetensorsFile::Entry entry = {known->second, *shape, begin.value_or(0)};
  INFINI_CHECK(begin && AsCount(offsets.at(1)) == *begin + entry.bytes(),
               "{} of shape {} needs {} bytes, but lies from {} to {}", where, *shape, entry.bytes(),
               offsets[0].dump(), offsets.at(1).dump());
  return entry;
}

// The tensors must follow each other, without gaps or overlaps, to the end of the file.
void CheckCoverage(const std::map<std::string, SafetensorsFile::Entry>& entries, int64_t body_bytes,
                   const std::string& name) {
  std::vector<std::pair<int64_t, int64_t>> ranges;
  ranges.reserve(entries.size());
  for (const auto& [tensor, entry] : entries) {
    ranges.emplace_back(entry.offset, entry.offset + entry.bytes());
  }
  std::ranges::sort(ranges);
  int64_t covered = 0;
  for (const auto& [begin, end] : ranges) {
    INFINI_CHECK(begin == covered, "{} is damaged: its tensors overlap or leave a gap", name);
    covered = end;
  }
  INFINI_CHECK(covered == body_bytes, "{} is {}: its tensors take {} bytes, but it holds {}", name,
               covered > body_bytes ? "truncated" : "damaged", covered, body_bytes);
}

}  // namespace

SafetensorsFile::SafetensorsFile(const std::filesystem::path& path) : file_(path) {
  const std::string_view text = SafetensorsHeader(file_);
  const nlohmann::json header = ParseJson(text, path);
  try {
    for (const auto& [name, fields] : header.items()) {
      if (name != "__metadata__") {
        entries_[name] = ParseEntry(fields, fmt::format("{}: the tensor '{}'", path.string(), name));
      } else if (!fields.is_null()) {
        metadata_ = fields.get<Metadata>();
      }
    }
  } catch (const nlohmann::json::exception& error) {
    Fail("{} has a damaged header: {}", path.string(), JsonErrorReason(error));
  }
  const int64_t body = kLengthBytes + std::ssize(text);
  CheckCoverage(entries_, std::ssize(file_.bytes()) - body, path.string());
  for (auto& [name, entry] : entries_) entry.offset += body;
}

const SafetensorsFile::Entry& SafetensorsFile::Find(const std::string& name, const Shape& shape) const {
  const auto found = entries_.find(name);
  INFINI_CHECK(found != entries_.end(), "{} lacks the tensor '{}'", path().string(), name);
  INFINI_CHECK(found->second.shape == shape, "{}: the tensor '{}' has shape {}, but the model needs {}",
               path().string(), name, found->second.shape, shape);
  return found->second;
}

void SafetensorsFile::Read(const std::string& name, const Tensor& to) const {
  const nn::Box whole = nn::Box::Whole(to.shape());
  Read(name, whole, {whole, to});
}

void SafetensorsFile::Read(const std::string& name, const nn::Box& stored, const nn::Piece& to) const {
  const Entry& entry = Find(name, stored.sizes);
  INFINI_CHECK(IsFloating(entry.dtype) == IsFloating(to.values.dtype()),
               "{}: the tensor '{}' holds {}, not {}", path().string(), name, entry.dtype, to.values.dtype());
  // A stored byte may be neither 0 nor 1, which a bool must be.
  ReadOverlap(file_, entry.offset, entry.dtype == DType::kBool ? DType::kUInt8 : entry.dtype, stored, to);
}

void WriteSafetensors(const std::filesystem::path& path, const std::map<std::string, Tensor>& tensors,
                      const Metadata& metadata) {
  std::map<std::string, LazyTensor> lazy;
  for (const auto& [name, tensor] : tensors) {
    lazy[name] = {tensor.dtype(), tensor.shape(), [ready = tensor] { return ready; }};
  }
  WriteLazySafetensors(path, lazy, metadata);
}

void WriteLazySafetensors(const std::filesystem::path& path, const std::map<std::string, LazyTensor>& tensors,
                          const Metadata& metadata, const AtomicFile::Observer& observer) {
  // The widest elements go first, which aligns every tensor for readers that use the file in place.
  std::vector<std::pair<std::string, LazyTensor>> ordered(tensors.begin(), tensors.end());
  std::ranges::sort(ordered, {}, [](const auto& item) {
    return std::pair(-SizeOf(item.second.dtype), std::string_view(item.first));
  });

  nlohmann::json header = nlohmann::json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    const int64_t end = offset + tensor.shape.numel() * SizeOf(tensor.dtype);
    const auto* const stored = std::ranges::find(kStoredDTypes, tensor.dtype, &StoredDType::second);
    INFINI_CHECK(stored != kStoredDTypes.end(), "'{}' cannot be stored as {}", name, tensor.dtype);
    header[name] = {{"dtype", stored->first},
                    {"shape", std::vector(tensor.shape.begin(), tensor.shape.end())},
                    {"data_offsets", {std::exchange(offset, end), end}}};
  }
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.resize(RoundUp(std::ssize(text), kLengthBytes), ' ');

  ProgressMeter meter("writing " + path.filename().string(), offset);
  AtomicFile file(path, observer);
  file.Write(AsBytes(std::array<uint64_t, 1>{text.size()}));
  file.Write(text);
  for (const auto& [name, tensor] : ordered) {
    const Tensor values = tensor.make();
    INFINI_CHECK(values.shape() == tensor.shape, "[safetensors] '{}' was announced as {} but made as {}",
                 name, tensor.shape, values.shape());
    AppendTensor(file, values, tensor.dtype);
    meter.Advance(values.numel() * SizeOf(tensor.dtype));
  }
  file.Commit();
}

}  // namespace infini_train::io

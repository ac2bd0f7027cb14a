#include "infini_train/io/tensorboard.h"

#include <bit>
#include <cerrno>
#include <chrono>
#include <cstring>

#include <unistd.h>

#include "infini_train/core/bytes.h"
#include "infini_train/core/error.h"

// The file is a series of TFRecords, each an Event message of TensorBoard's event.proto and summary.proto.
namespace infini_train::io {
namespace {

// CRC-32C, masked as TFRecords have it.
std::string RecordChecksum(std::string_view bytes) {
  uint32_t crc = ~0U;
  for (const uint8_t byte : bytes) {
    crc ^= byte;
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ (crc % 2 * 0x82F63B78);
  }
  return BytesOf<uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8);
}

std::string Varint(uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

// A field of a protocol buffer: its number and wire type, then its value.
std::string ProtoField(int number, int64_t value) { return Varint(number << 3) + Varint(value); }
std::string ProtoField(int number, double value) { return Varint(number << 3 | 1) + BytesOf(value); }
std::string ProtoField(int number, float value) { return Varint(number << 3 | 5) + BytesOf(value); }
std::string ProtoField(int number, std::string_view bytes) {
  return (Varint(number << 3 | 2) + Varint(bytes.size())).append(bytes);
}

double WallSeconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

// TensorBoard reads a folder's files in the order of their names.
TensorBoardWriter::TensorBoardWriter(const std::filesystem::path& folder)
    : path_(folder / fmt::format("events.out.tfevents.{:.6f}.{}", WallSeconds(), getpid())) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  INFINI_CHECK(!error, "cannot make the TensorBoard folder {}: {}", folder.string(), error.message());
  file_.open(path_, std::ios::binary | std::ios::app);
  constexpr int kFileVersion = 3;
  WriteEvent(0, ProtoField(kFileVersion, "brain.Event:2"));
}

void TensorBoardWriter::AddScalar(std::string_view tag, int64_t step, double value) {
  constexpr int kSummary = 5, kValue = 1, kTag = 1, kSimpleValue = 2;
  const std::string scalar = ProtoField(kTag, tag) + ProtoField(kSimpleValue, static_cast<float>(value));
  WriteEvent(step, ProtoField(kSummary, ProtoField(kValue, scalar)));
}

void TensorBoardWriter::StartAt(int64_t step) {
  constexpr int kSessionLog = 7, kStatus = 1;
  constexpr int64_t kStart = 1;
  WriteEvent(step, ProtoField(kSessionLog, ProtoField(kStatus, kStart)));
}

void TensorBoardWriter::WriteEvent(int64_t step, const std::string& content) {
  constexpr int kWallTime = 1, kStep = 2;
  const std::string event = ProtoField(kWallTime, WallSeconds()) + ProtoField(kStep, step) + content;
  const std::string length = BytesOf<uint64_t>(event.size());
  file_ << length + RecordChecksum(length) + event + RecordChecksum(event) << std::flush;
  INFINI_CHECK(file_.good(), "cannot write to {}: {}", path_.string(), std::strerror(errno));
}

}  // namespace infini_train::io

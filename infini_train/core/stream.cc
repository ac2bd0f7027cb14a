#include "infini_train/core/stream.h"

#include <algorithm>
#include <vector>

#include "infini_train/core/backend.h"
#include "infini_train/core/repeated_work.h"

namespace infini_train {
namespace {

thread_local std::vector<Stream> guarded_streams;

}  // namespace

Stream Stream::Create(Device device) { return {device, BackendOf(device).CreateStream(device.index)}; }

Stream Stream::Current(Device device) {
  const auto is_on_device = [&](const Stream& stream) { return stream.device == device; };
  const auto guarded = std::find_if(guarded_streams.rbegin(), guarded_streams.rend(), is_on_device);
  if (guarded != guarded_streams.rend()) return *guarded;
  return {device, BackendOf(device).DefaultStream(device.index)};
}

void Stream::Synchronize() const {
  RepeatedWork::NoteHostExchange();
  BackendOf(device).Synchronize(*this);
}

void Stream::WaitFor(Stream other) const {
  if (other.device.type == device.type) {
    BackendOf(device).Wait(*this, other);
  } else {
    other.Synchronize();
  }
}

StreamGuard::StreamGuard(Stream stream) { guarded_streams.push_back(stream); }
StreamGuard::~StreamGuard() { guarded_streams.pop_back(); }

}  // namespace infini_train

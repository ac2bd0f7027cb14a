#include "infini_train/data/idx.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include <arpa/inet.h>
#include <zlib.h>

#include "infini_train/io/file.h"

namespace infini_train::data {
namespace {

constexpr int64_t kMaxIdxBytes = int64_t{16} << 30;

// The most that the file can hold. A pipe does not say.
double CapacityOf(const std::filesystem::path& path, bool gzipped) {
  constexpr double kMaxDeflateRatio = 1032;
  std::error_code is_pipe;
  const auto bytes = static_cast<double>(file_size(path, is_pipe));
  return is_pipe ? kMaxIdxBytes : bytes * (gzipped ? kMaxDeflateRatio : 1);
}

}  // namespace

Tensor ReadIdx(const std::filesystem::path& path) {
  const std::string name = path.string();
  const std::unique_ptr<gzFile_s, int (*)(gzFile_s*)> file(gzopen(path.c_str(), "rbe"), gzclose);
  INFINI_CHECK(file, "cannot read {}: {}", name, std::strerror(errno));
  const auto read = [&](void* to, size_t bytes) {
    const size_t count = gzfread(to, 1, bytes, file.get());
    int status = Z_OK;
    gzerror(file.get(), &status);
    INFINI_CHECK(status == Z_OK, "cannot read {}: {}", name,
                 status == Z_ERRNO ? std::strerror(errno) : "its gzip data is truncated or damaged");
    return count;
  };

  // Two zeros, the type and the rank; then each size as a big-endian word.
  std::array<char, 64> start{};
  if (read(start.data(), 4) < 4 || start[0] != 0 || start[1] != 0 || start[3] < 1 || start[3] > kMaxRank) {
    io::RejectLfsPointer(path, {start.data(), 4 + read(&start[4], start.size() - 4)});
    Fail("{} is not an IDX file", name);
  }
  INFINI_CHECK(start[2] == 8, "{} holds IDX type {:#04x}; only unsigned bytes (0x08) are supported", name,
               static_cast<uint8_t>(start[2]));
  Shape shape;
  double bytes = 1;
  for (uint32_t size = 0; shape.rank() < start[3]; bytes *= std::max<uint32_t>(shape[-1], 1)) {
    INFINI_CHECK(read(&size, sizeof(size)) == sizeof(size), "{} is truncated: it ends within its header",
                 name);
    shape.push_back(ntohl(size));
  }
  INFINI_CHECK(bytes <= kMaxIdxBytes, "{} claims the shape {}, which is over the limit of 16 GiB", name,
               shape);
  INFINI_CHECK(shape.numel() <= CapacityOf(path, gzdirect(file.get()) == 0),
               "{} is truncated or damaged: it is too small for its shape {}", name, shape);

  Tensor values = Tensor::Empty(shape, DType::kUInt8);
  const int64_t count = read(values.mutable_data(), values.numel());
  INFINI_CHECK(count == values.numel(), "{} is truncated: it has {} values, too few for shape {}", name,
               count, shape);
  INFINI_CHECK(read(start.data(), 1) == 0, "{} has more values than its shape {}", name, shape);
  return values;
}

}  // namespace infini_train::data

// MNIST's files, plain or gzipped.

#include <zlib.h>

#include "infini_train/data/idx.h"
#include "test/fuzz/folder.h"
#include "test/fuzz/target.h"

namespace infini_train::fuzz {
namespace {

std::filesystem::path WriteGzipped(const TempDir& folder, std::string_view bytes) {
  gzFile file = gzopen((folder / "file.gz").c_str(), "wb");
  gzfwrite(bytes.data(), 1, bytes.size(), file);
  gzclose(file);
  return folder / "file.gz";
}

std::vector<std::string> IdxSeeds() {
  using std::operator""s;
  const std::string images = "\0\0\x08\3\0\0\0\2\0\0\0\3\0\0\0\1pixels"s;
  return {images, "\0\0\x08\1\0\0\0\2\7\3"s, io::ReadFile(WriteGzipped(TempDir(), images))};
}

void UseIdx(std::string_view input) {
  const Unpacked folder("");
  const Tensor values = data::ReadIdx(folder.Put("file", input));
  if (input.starts_with("\x1F\x8B")) return;
  Require(input.ends_with(io::AsBytes(values.ToVector<uint8_t>())));
  const Tensor unzipped = data::ReadIdx(WriteGzipped(folder, input));
  Require(unzipped.shape() == values.shape() && unzipped.ToVector<uint8_t>() == values.ToVector<uint8_t>());
}

}  // namespace

const Target kIdx = {"idx", IdxSeeds, UseIdx};

}  // namespace infini_train::fuzz

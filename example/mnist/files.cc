#include "example/mnist/files.h"

#include "infini_train/data/idx.h"
#include "infini_train/ops/copy.h"
#include "infini_train/ops/reduce.h"
#include "infini_train/ops/shape.h"

namespace infini_train::mnist {
namespace {

// Unpacking tools leave the files under either of two names, and some put each in a folder of its own name.
std::filesystem::path FindIdx(const std::filesystem::path& folder, std::string_view split,
                              std::string_view kind, int rank) {
  const auto name = [&](char separator) {
    return fmt::format("{}-{}{}idx{}-ubyte", split, kind, separator, rank);
  };
  for (const std::filesystem::path& place : {folder, folder / name('-')}) {
    for (const std::string& file : {name('-'), name('.'), name('-') + ".gz", name('.') + ".gz"}) {
      if (std::filesystem::is_regular_file(place / file)) return place / file;
    }
  }
  Fail("{} holds no {} or {}, plain or with .gz", folder.string(), name('-'), name('.'));
}

}  // namespace

std::shared_ptr<data::TensorDataset> ReadSplit(const std::filesystem::path& folder, std::string_view split) {
  const std::string image_file = FindIdx(folder, split, "images", 3);
  const std::string label_file = FindIdx(folder, split, "labels", 1);
  const Tensor images = data::ReadIdx(image_file);
  const Tensor labels = To(data::ReadIdx(label_file), DType::kInt64);
  const int64_t count = images.size(0);
  INFINI_CHECK(count > 0 && images.shape() == Shape({count, kSide, kSide}),
               "{} has shape {}, not one or more images of 28 by 28", image_file, images.shape());
  INFINI_CHECK(labels.shape() == Shape{count}, "{} has shape {}, not a label for each of {} images",
               label_file, labels.shape(), count);
  const auto highest = Amax(labels).Item<int64_t>();
  INFINI_CHECK(highest < kClasses, "{} has the label {}; labels go from 0 to 9", label_file, highest);
  return std::make_shared<data::TensorDataset>(data::Sample{Unsqueeze(images, 1), labels});
}

}  // namespace infini_train::mnist

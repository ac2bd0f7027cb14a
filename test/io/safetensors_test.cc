#include "infini_train/io/safetensors.h"

#include <array>

#include "infini_train/core/view.h"
#include "test/support/errors.h"
#include "test/support/temp_dir.h"
#include "test/support/tensors.h"

namespace infini_train::io {
namespace {

std::string WithHeader(std::string_view header, std::string_view body) {
  return fmt::format("{}{}{}", AsBytes(std::array<uint64_t, 1>{header.size()}), header, body);
}

RUN_ON_EACH_DEVICE(Safetensors);

TEST_P(Safetensors, KeepsNamesValuesAndMetadata) {
  const TempDir dir;
  const std::map<std::string, Tensor> tensors = {
      {"a odd half", Normal({3}, RandomKey(0), 1, DType::kBFloat16, device())},
      {"empty", Zeros({0, 4}, DType::kFloat32, device())},
      {"matrix", Normal({5, 7}, RandomKey(1), 1, DType::kFloat32, device())},
      {"step", Tensor::FromVector<int64_t>({(int64_t{1} << 60) + 1}, {}, device())}};
  WriteSafetensors(dir / "file", tensors, {{"note", "\"é\"\n"}});

  const SafetensorsFile file(dir / "file");
  EXPECT_EQ(file.metadata(), (Metadata{{"note", "\"é\"\n"}}));
  EXPECT_EQ(file.entries().size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    const SafetensorsFile::Entry& entry = file.Find(name, tensor.shape());
    EXPECT_EQ(entry.dtype, tensor.dtype());
    EXPECT_EQ(entry.offset % SizeOf(entry.dtype), 0) << name;
    const Tensor read = tensor.NewEmpty(tensor.shape());
    file.Read(name, read);
    EXPECT_EQ(read.ToVector<double>(), tensor.ToVector<double>());
    EXPECT_EQ(read.ToVector<int64_t>(), tensor.ToVector<int64_t>());
  }
}

TEST_P(Safetensors, ConvertsAndTransposesATensorOfManyPieces) {
  const TempDir dir;
  const Tensor values = Normal({1077, 1001}, RandomKey(0), 1, DType::kBFloat16, device());
  WriteLazySafetensors(dir / "file",
                       {{"x", {DType::kFloat32, {1001, 1077}, [&] { return Transpose(values); }}}});

  const SafetensorsFile file(dir / "file");
  EXPECT_EQ(file.entries().at("x").dtype, DType::kFloat32);
  const Tensor read = values.NewEmpty(values.shape());
  file.Read("x", raw::Transpose(read));
  EXPECT_EQ(RelativeError(read, values), 0);
}

TEST(SafetensorsFile, ReadsUnalignedValues) {
  const TempDir dir;
  const SafetensorsFile file(
      dir.Write("file", WithHeader(R"({"xy":{"dtype":"F32","shape":[2],"data_offsets":[0,8]}})",
                                   AsBytes(std::array{1.5F, -2.0F}))));
  ASSERT_NE(file.entries().at("xy").offset % 4, 0);
  const Tensor read = Tensor::Empty({2});
  file.Read("xy", read);
  EXPECT_EQ(read.ToVector(), (std::vector{1.5F, -2.0F}));
  EXPECT_ERROR(file.Read("z", read), "lacks the tensor 'z'");
  EXPECT_ERROR(file.Read("xy", Tensor::Empty({1, 2})), "has shape (2), but the model needs (1,2)");
  EXPECT_ERROR(file.Read("xy", Tensor::Empty({2}, DType::kInt32)), "holds float32, not int32");
}

TEST(SafetensorsFile, RefusesHeadersThatDoNotFitTheFile) {
  const TempDir dir;
  const auto entry = [](std::string_view shape, std::string_view offsets) {
    return fmt::format(R"({{"dtype":"F32","shape":{},"data_offsets":{}}})", shape, offsets);
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {entry("[3]", "[0,12]"), "is truncated"},
      {entry("[1]", "[0,4]"), "is damaged"},
      {entry("[1]", "[4,8]"), "leave a gap"},
      {entry("[2]", "[0,8]") + R"(,"y":)" + entry("[2]", "[0,8]"), "overlap"},
      {entry("[3]", "[0,8]"), "needs 12 bytes"},
      {entry("[2]", "[-8,0]"), "lies from -8"},
      {entry("[-1,-2]", "[0,8]"), "impossible shape"},
      {entry("[4294967296,4294967296]", "[0,0]"), "impossible shape"},
      {entry("[1,1,1,1,1,1,1,1,2]", "[0,8]"), "dimensions"},
      {entry("2", "[0,8]"), "damaged header"},
      {"3", "damaged header"},
      {"", "invalid JSON"}};
  for (const auto& [fields, message] : cases) {
    const auto path = dir.Write("file", WithHeader(R"({"x":)" + fields + "}", "12345678"));
    const auto open = [&] { return SafetensorsFile(path); };
    EXPECT_ERROR(open(), message);
    EXPECT_ERROR(open(), path.string());
  }
  EXPECT_ERROR(SafetensorsFile(dir.Write("file", "<html>Not found</html>")), "is not a safetensors file");
}

TEST(SafetensorsFile, AFailedWriteLeavesTheOldFile) {
  const TempDir dir;
  const auto path = dir.Write("file", "old");
  EXPECT_ERROR(WriteLazySafetensors(path, {{"x", {DType::kFloat32, {2}, [] { return Zeros({3}); }}}}),
               "announced as");
  EXPECT_EQ(ReadFile(path), "old");
}

}  // namespace
}  // namespace infini_train::io

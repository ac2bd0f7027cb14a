#include "infini_train/models/llmc.h"

#include <algorithm>
#include <bit>
#include <memory>

#include "infini_train/core/progress.h"
#include "infini_train/core/view.h"
#include "infini_train/io/tensor_bytes.h"
#include "infini_train/models/source.h"
#include "infini_train/models/transformer.h"

namespace infini_train::models {
namespace {

struct LlmcModel {
  TransformerConfig config;
  int64_t padding_values = 0;  // After the embedding.
  std::string assumptions;
};

int64_t ValueCount(const TransformerConfig& config) { return Transformer(config).ParameterCount(); }

LlmcModel DescribeLlmcGpt2(const io::LlmcHeader& header) {
  const TransformerConfig config = LlmcGpt2Config(header);
  config.Check();
  INFINI_CHECK(config.width % config.heads == 0, "{} heads do not divide a width of {}", config.heads,
               config.width);
  INFINI_CHECK(LlmcPaddingRows(header) >= 0, "the padded vocabulary is smaller than the vocabulary");
  return {config, LlmcPaddingRows(header) * config.width};
}

// The fractional fields are float32 bits in InfiniTrain's files, but llm.c cuts them to integers, which
// loses the norm's epsilon and the MLP's width.
LlmcModel DescribeLlmcLlama(const io::LlmcHeader& header, int64_t values) {
  const auto& fields = header.fields;
  const int64_t mlp_multiple = fields[7];
  const int32_t epsilon = fields[8];
  const int32_t theta = fields[9];
  const bool scaled_rope = fields[10] != 0;
  TransformerConfig config = WithLlamaLayers(
      {.vocab_size = fields[1],
       .max_length = fields[0],
       .layers = fields[2],
       .width = fields[5],
       .heads = fields[3],
       .kv_heads = fields[4],
       .mlp_width = 1,
       .norm_epsilon = epsilon == 0 ? 1e-5 : std::bit_cast<float>(epsilon),
       .tied_head = false},
      {.theta = std::bit_cast<float>(theta) >= 1 ? std::bit_cast<float>(theta) : static_cast<double>(theta),
       .factor = scaled_rope ? 8.0 : 1.0});
  config.Check();

  const int64_t per_mlp_unit = 3 * config.layers * config.width;
  const int64_t mlp_values = values - (ValueCount(config) - per_mlp_unit);
  config.mlp_width = mlp_values / per_mlp_unit;
  INFINI_CHECK(mlp_values > 0 && mlp_values % per_mlp_unit == 0 && mlp_multiple > 0 &&
                   config.mlp_width % mlp_multiple == 0,
               "its size fits no MLP width that is a multiple of {}; it is truncated or has another layout",
               mlp_multiple);
  return {config, 0,
          fmt::format(", assuming an MLP width of {} from its size{}{}", config.mlp_width,
                      epsilon == 0 ? ", a norm epsilon of 1e-5" : "",
                      scaled_rope ? ", a RoPE scaling factor of 8" : "")};
}

LlmcModel DescribeLlmc(const io::MappedFile& file, const io::LlmcHeader& header, DType dtype) try {
  INFINI_CHECK(header.version == kLlmcFloat32Version || header.version == kLlmcBFloat16Version,
               "version {} is not supported, only {} (float32) and {} (bfloat16)", header.version,
               kLlmcFloat32Version, kLlmcBFloat16Version);
  const int64_t bytes = std::ssize(file.bytes()) - std::ssize(header.bytes());
  LlmcModel model = header.magic == io::LlmcMagic::kGpt2 ? DescribeLlmcGpt2(header)
                                                         : DescribeLlmcLlama(header, bytes / SizeOf(dtype));
  const int64_t needed = (ValueCount(model.config) + model.padding_values) * SizeOf(dtype);
  INFINI_CHECK(bytes == needed, "it is {}: its header calls for {} bytes of weights, but it holds {}",
               bytes < needed ? "truncated" : "too long", needed, bytes);
  return model;
} catch (const Error& error) {
  Fail("{}: {}", file.path().string(), error.what());
}

// In the file, RoPE pairs adjacent rows of a head. Ours pairs the head's two halves.
void ReadRotatedHeads(const io::MappedFile& file, int64_t offset, DType dtype, const nn::Box& stored,
                      int64_t head_size, const nn::Piece& to) {
  for (int64_t row = 0; row < stored.sizes[0]; row += head_size) {
    const nn::Box box = stored.Narrow(0, row, head_size);
    if (!box.Overlap(to.box)) continue;
    const Tensor head = to.values.NewEmpty(box.sizes);
    const Tensor pairs = raw::Transpose(*raw::TryView(head, {2, head_size / 2, -1}), 0, 1);
    io::ReadTensor(file, offset + row * box.sizes[1] * SizeOf(dtype), dtype, pairs);
    to.CopyFrom({box, head});
  }
}

}  // namespace

std::vector<HubTensor> LlmcTensors(const TransformerConfig& config) {
  // Each kind is stored for all blocks in turn.
  std::vector<HubTensor> tensors;
  for (HubTensor tensor : HubTensors(config)) {
    tensor.layer.transposed = false;
    const auto last_of_its_kind = std::find_if(tensors.rbegin(), tensors.rend(), [&](const HubTensor& other) {
      return other.layer.llmc_name == tensor.layer.llmc_name && other.parameter == tensor.parameter;
    });
    tensors.insert(last_of_its_kind == tensors.rend() ? tensors.end() : last_of_its_kind.base(), tensor);
  }
  return tensors;
}

TransformerConfig LlmcGpt2Config(const io::LlmcHeader& header) {
  const auto& fields = header.fields;
  return {.vocab_size = fields[1],
          .max_length = fields[0],
          .layers = fields[2],
          .width = fields[4],
          .heads = fields[3]};
}

io::LlmcHeader LlmcGpt2Header(const TransformerConfig& config) {
  io::LlmcHeader header = {io::LlmcMagic::kGpt2, kLlmcFloat32Version};
  std::ranges::copy(std::array{config.max_length, config.vocab_size, config.layers, config.heads,
                               config.width, RoundUp(config.vocab_size, 128)},
                    header.fields.begin());
  TransformerConfig described = LlmcGpt2Config(header);
  described.init_stddev = config.init_stddev;
  INFINI_CHECK(described == config,
               "llm.c's format holds only GPT-2's own architecture (an MLP of four times the width, GELU by "
               "tanh, a norm epsilon of 1e-5, a tied head), which this {} model does not have",
               config.family);
  return header;
}

ModelSource OpenLlmcModel(const std::filesystem::path& path) {
  const auto file = std::make_shared<const io::MappedFile>(path);
  const bool llama = io::FindLlmcMagic(file->bytes()) == io::LlmcMagic::kLlama3;
  const io::LlmcHeader header =
      io::ReadLlmcHeader(*file, llama ? io::LlmcMagic::kLlama3 : io::LlmcMagic::kGpt2);
  const DType dtype = header.version == kLlmcBFloat16Version ? DType::kBFloat16 : DType::kFloat32;
  const LlmcModel model = DescribeLlmc(*file, header, dtype);

  const auto load = [file, dtype, model](const nn::PartDict& state) {
    int64_t offset = sizeof(io::LlmcHeader);
    ProgressMeter meter("loading", std::ssize(file->bytes()) - offset);
    for (const HubTensor& tensor : LlmcTensors(model.config)) {
      const nn::Box stored = nn::Box::Whole(tensor.shape());
      const bool rotated = tensor.layer.short_name() == "q_proj" || tensor.layer.short_name() == "k_proj";
      for (const nn::Piece& piece : tensor.PiecesIn(state)) {
        rotated ? ReadRotatedHeads(*file, offset, dtype, stored, model.config.head_size, piece)
                : io::ReadOverlap(*file, offset, dtype, stored, piece);
      }
      const int64_t padding = tensor.layer.llmc_name == "wte" ? model.padding_values : 0;
      const int64_t bytes = (tensor.shape().numel() + padding) * SizeOf(dtype);
      offset += bytes;
      meter.Advance(bytes);
    }
  };
  return {WithUsualTokens(model.config), path,
          fmt::format("{} weights loaded from the llm.c file {}{}", model.config.family, path.string(),
                      model.assumptions),
          std::nullopt, load};
}

}  // namespace infini_train::models

// Checkpoints of format version 1, spelled out without the writer. Every later release must open them, so
// change the reader and never these texts.

#include <numeric>

#include <fmt/ranges.h>
#include <gmock/gmock.h>
#include <zlib.h>

#include "infini_train/models/lora.h"
#include "infini_train/train/checkpoint.h"
#include "test/support/temp_dir.h"

namespace infini_train::train {
namespace {

using NamedShapes = std::vector<std::pair<std::string, std::vector<int>>>;
using testing::ElementsAre;

constexpr std::string_view kVersion1Run = R"(
  "format_version": 1,
  "run_id": "0123456789abcdef",
  "progress": {"steps": 12, "sequences": 48},
  "data": {"fingerprint": "9x4-0000abcd", "chat_date": "26 Jul 2024"},
  "learned_length": 4,
  "settings": {"seed": "5", "lr_schedule": "cosine"},
  "model": {"model_type": "llama", "vocab_size": 3, "hidden_size": 2, "intermediate_size": 1,
            "num_hidden_layers": 1, "num_attention_heads": 1, "eos_token_id": 2},)";

constexpr std::string_view kVersion1Full = R"(
  "lora": null,
  "tensors": {"model": ["blocks.safetensors", "rest.safetensors"], "optimizer": [], "base_samples": []},)";

constexpr std::string_view kVersion1Lora = R"(
  "lora": {"rank": 1, "alpha": 2.0, "rank_stabilized": false, "layers": ["model.layers.0.self_attn.v_proj"],
           "base": "BASE", "base_seed": 5},
  "tensors": {"model": ["model.safetensors"], "optimizer": ["optimizer.safetensors"],
              "base_samples": ["base_samples.safetensors"]},)";

int ValueCount(const std::vector<int>& shape) {
  return std::reduce(shape.begin(), shape.end(), 1, std::multiplies());
}

// A safetensors file in which each tensor counts 1, 2, 3 and so on.
std::string CountingTensors(const NamedShapes& tensors) {
  std::string header;
  std::vector<float> values;
  for (const auto& [name, shape] : tensors) {
    const size_t begin = values.size();
    for (int i = 1; i <= ValueCount(shape); ++i) values.push_back(i);
    header +=
        fmt::format(R"({}"{}": {{"dtype": "F32", "shape": [{}], "data_offsets": [{}, {}]}})",
                    header.empty() ? "{" : ",", name, fmt::join(shape, ","), begin * 4, values.size() * 4);
  }
  header += "}";
  return fmt::format("{}{}{}", io::AsBytes(std::array<uint64_t, 1>{header.size()}), header,
                     io::AsBytes(values));
}

void WriteVersion1(const TempDir& dir, std::string_view kind,
                   const std::map<std::string, NamedShapes>& files) {
  const auto crc = [](const std::string& bytes) {
    return crc32(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  };
  std::vector<std::string> digests;
  for (const auto& [name, tensors] : files) {
    const std::string bytes = CountingTensors(tensors);
    dir.Write(name, bytes);
    digests.push_back(fmt::format(R"("{}": {{"bytes": {}, "crc32": {}}})", name, bytes.size(), crc(bytes)));
  }
  const std::string rest =
      fmt::format(R"({}{} "files": {{{}}}}})", kVersion1Run, kind, fmt::join(digests, ","));
  dir.Write("checkpoint.json", fmt::format("{{\"crc32\": {},\n{}", crc(rest), rest));
}

class Version1Checkpoint : public testing::Test {
 protected:
  Version1Checkpoint() {
    const NamedShapes blocks = {
        {"blocks.0.attention_norm.weight", {2}},   {"blocks.0.attention.qkv.weight", {6, 2}},
        {"blocks.0.attention.out.weight", {2, 2}}, {"blocks.0.mlp_norm.weight", {2}},
        {"blocks.0.mlp.up.weight", {2, 2}},        {"blocks.0.mlp.down.weight", {2, 1}}};
    const NamedShapes rest = {{"tokens.weight", {3, 2}}, {"norm.weight", {2}}, {"head.weight", {3, 2}}};
    WriteVersion1(full, kVersion1Full, {{"blocks.safetensors", blocks}, {"rest.safetensors", rest}});

    NamedShapes samples;
    for (const NamedShapes& part : {blocks, rest}) {
      for (const auto& [name, shape] : part) samples.push_back({name, {ValueCount(shape)}});
    }
    std::string lora(kVersion1Lora);
    WriteVersion1(adapted, lora.replace(lora.find("BASE"), 4, full.path()),
                  {{"base_samples.safetensors", samples},
                   {"model.safetensors",
                    {{"blocks.0.attention.qkv.lora.a", {1, 2}}, {"blocks.0.attention.qkv.lora.b", {2, 1}}}},
                   {"optimizer.safetensors",
                    {{"updates", {}},
                     {"loss_scale", {}},
                     {"calm_steps", {}},
                     {"blocks.0.attention.qkv.lora.a.exp_avg", {1, 2}},
                     {"blocks.0.attention.qkv.lora.a.exp_avg_sq", {1, 2}},
                     {"blocks.0.attention.qkv.lora.b.exp_avg", {2, 1}},
                     {"blocks.0.attention.qkv.lora.b.exp_avg_sq", {2, 1}}}}});
  }

  const TempDir full;
  const TempDir adapted;
};

TEST_F(Version1Checkpoint, OpensWithItsWeightsInSeveralFiles) {
  const Checkpoint checkpoint(full.path());
  EXPECT_EQ(checkpoint.run_id(), "0123456789abcdef");
  EXPECT_EQ(checkpoint.progress().steps, 12);
  EXPECT_EQ(checkpoint.progress().sequences, 48);
  EXPECT_EQ(checkpoint.record().data_fingerprint, "9x4-0000abcd");
  EXPECT_EQ(checkpoint.record().chat_date, "26 Jul 2024");
  EXPECT_EQ(checkpoint.record().learned_length, 4);
  EXPECT_EQ(checkpoint.record().settings.at("lr_schedule"), "cosine");

  const models::ModelSource source = checkpoint.Source();
  const models::Transformer model(source.config());
  source.LoadInto(model);
  EXPECT_THAT(source.eos_ids(), ElementsAre(2));
  EXPECT_THAT(model.State().at("head.weight").ToVector(), ElementsAre(1, 2, 3, 4, 5, 6));
  EXPECT_THAT(model.State().at("blocks.0.mlp.up.weight").ToVector(), ElementsAre(1, 2, 3, 4));
}

TEST_F(Version1Checkpoint, OpensWithAdaptersAndOptimizerState) {
  const Checkpoint checkpoint(adapted.path());
  const models::ModelSource base = checkpoint.Source();
  const LoraRecord& lora = *checkpoint.record().lora;
  EXPECT_EQ(lora.options, (nn::LoraOptions{1, 2}));
  models::Transformer model(base.config());
  models::ApplyLora(model, lora.options, lora.layers);
  base.LoadInto(model);
  model.Allocate();
  checkpoint.LoadInto(model);
  EXPECT_THAT(model.State().at("blocks.0.attention.qkv.lora.b").ToVector(), ElementsAre(1, 2));

  const optim::AdamW optimizer(model.Parameters(), {.dynamic_loss_scale = true});
  checkpoint.LoadInto(optimizer);
  EXPECT_EQ(optimizer.ReadStep().updates, 1);
  EXPECT_EQ(optimizer.ReadStep().loss_scale, 1);
  EXPECT_THAT(optimizer.State().at("blocks.0.attention.qkv.lora.a.exp_avg_sq").ToVector(), ElementsAre(1, 2));
}

}  // namespace
}  // namespace infini_train::train

#include "infini_train/models/config_json.h"

#include "test/support/errors.h"
#include "test/support/temp_dir.h"

namespace infini_train::models {
namespace {

std::string ConfigToJson(const TransformerConfig& config) { return SettingsToJson({config}); }
TransformerConfig ConfigFromJson(std::string_view text, const std::filesystem::path& origin = "config.json") {
  return SettingsFromJson(text, origin).config;
}

// A repeated key takes its last value.
std::string ConfigText(std::string_view family, std::string_view more = R"("use_cache": true)") {
  return fmt::format(R"({{"model_type": "{}", "vocab_size": 100, "hidden_size": 64, "intermediate_size": 96,
                         "num_hidden_layers": 2, "num_attention_heads": 4, {}}})",
                     family, more);
}

TEST(ConfigJson, EveryPresetComesBackTheSame) {
  for (const std::string_view name : PresetNames()) {
    const TransformerConfig preset = *FindPreset(name, "llama");
    EXPECT_TRUE(ConfigFromJson(ConfigToJson(preset)) == preset) << name;
  }
}

TEST(ConfigJson, BothSpellingsOfRopeGiveLlama32) {
  const std::string scaling = R"("rope_type": "llama3", "factor": 32.0, "low_freq_factor": 1.0,
                                 "high_freq_factor": 4.0, "original_max_position_embeddings": 8192)";
  for (const std::string& text : {R"("rope_theta": 500000.0, "rope_scaling": {)" + scaling + "}",
                                  R"("rope_parameters": {"rope_theta": 5e5, )" + scaling + "}"}) {
    const RopeConfig rope = *ConfigFromJson(ConfigText("llama", text)).rope;
    EXPECT_EQ(rope.theta, 500000);
    EXPECT_EQ(rope.factor, 32);
    EXPECT_TRUE(rope == FindPreset("llama3.2-1b")->rope);
  }
}

TEST(ConfigJson, AbsentSettingsHaveTransformersDefaults) {
  EXPECT_TRUE(ConfigFromJson(R"({"model_type": "gpt2"})") == FindPreset("gpt2"));
  const TransformerConfig llama = ConfigFromJson(ConfigText("llama", R"("head_dim": null)"));
  EXPECT_EQ(llama.kv_heads, 4);
  EXPECT_EQ(llama.head_size, 16);
  EXPECT_EQ(llama.norm_epsilon, 1e-6);
  EXPECT_EQ(llama.rope->theta, 10000);
  EXPECT_FALSE(llama.tied_head);
  EXPECT_EQ(ConfigFromJson(ConfigText("qwen3")).head_size, 128);
  EXPECT_EQ(ConfigFromJson(ConfigText("llama", R"("head_dim": 24.0)")).head_size, 24);
}

TEST(ConfigJson, EndTokensComeFromBothFiles) {
  const TempDir dir;
  const auto path = dir.Write("config.json", ConfigText("llama", R"("eos_token_id": 7, "bos_token_id": 1)"));
  EXPECT_EQ(ReadSettings(path).eos_ids, (std::vector<int64_t>{7}));
  dir.Write("generation_config.json", R"({"eos_token_id": [9, 7]})");
  const ModelSettings again = SettingsFromJson(SettingsToJson(ReadSettings(path)), path);
  EXPECT_EQ(again.eos_ids, (std::vector<int64_t>{7, 9}));
  EXPECT_EQ(again.bos_id, 1);
  EXPECT_EQ(again.pad_id, std::nullopt);
}

TEST(ConfigJson, RefusesWhatItWouldComputeDifferently) {
  for (const char* setting :
       {R"("rope_scaling": {"rope_type": "yarn", "factor": 4})",
        R"("rope_scaling": {"type": "linear", "factor": 2})",
        R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", R"("partial_rotary_factor": 0.5)",
        R"("rope_parameters": {"partial_rotary_factor": 0.5})", R"("rope_interleaved": true)",
        R"("hidden_act": "gelu")", R"("use_sliding_window": true)",
        R"("layer_types": ["full_attention", "sliding_attention"])", R"("quantization_config": {"bits": 4})",
        R"("auto_map": {"AutoModel": "own.Model"})", R"("is_causal": false)"}) {
    EXPECT_ERROR(ConfigFromJson(ConfigText("qwen2", setting)), "is not supported") << setting;
  }
  for (const char* setting : {R"("activation_function": "silu")", R"("scale_attn_weights": false)",
                              R"("scale_attn_by_inverse_layer_idx": true)", R"("add_cross_attention": true)",
                              R"("pruned_heads": {"0": [1]})"}) {
    EXPECT_ERROR(ConfigFromJson(ConfigText("gpt2", setting)), "is not supported") << setting;
  }
  EXPECT_ERROR(ConfigFromJson(ConfigText("mistral")),
               R"(must be gpt2, llama, qwen2 or qwen3, not "mistral")");
}

TEST(ConfigJson, NamesTheFileAndTheBadValue) {
  const auto parse = [](std::string_view setting) {
    ConfigFromJson(ConfigText("llama", setting), "a/b.json");
  };
  EXPECT_ERROR(parse(R"("hidden_size": "64")"), R"(a/b.json: "hidden_size" must be a whole number)");
  EXPECT_ERROR(parse(R"("hidden_size": 64.5)"), "not 64.5");
  EXPECT_ERROR(parse(R"("vocab_size": 1e30)"), R"("vocab_size" must be)");
  EXPECT_ERROR(parse(R"("vocab_size": null)"), R"(a/b.json lacks the setting "vocab_size")");
  EXPECT_ERROR(parse(R"("num_attention_heads": 0)"), "a/b.json: the model's number of heads");
  EXPECT_ERROR(parse(R"("num_key_value_heads": 3)"), "do not form groups");
  EXPECT_ERROR(parse(R"("tie_word_embeddings": "false")"), "true or false");
  EXPECT_ERROR(parse(R"("eos_token_id": ["2"])"), "a token id or a list");
  EXPECT_ERROR(parse(R"("rope_scaling": {"rope_type": "llama3"})"), R"(lacks the setting "factor")");
  EXPECT_ERROR(ConfigFromJson(ConfigText("gpt2", R"("hidden_size": 66)")), "4 heads do not divide");
  EXPECT_ERROR(ConfigFromJson("[]"), "must be a JSON object");
}

TEST(ConfigJson, WillNotWriteAModelThatWouldLoadAsAnother) {
  TransformerConfig config = *FindPreset("gpt2");
  config.norm = NormKind::kRms;
  EXPECT_ERROR(ConfigToJson(config), "cannot express");
}

}  // namespace
}  // namespace infini_train::models

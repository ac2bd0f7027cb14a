#include "infini_train/models/config_json.h"

#include <algorithm>
#include <array>

#include "infini_train/models/hub_files.h"
#include "infini_train/models/json_settings.h"

namespace infini_train::models {
namespace {

using nlohmann::json;

// GPT-2's activation_function. An export uses the first name of each.
constexpr std::array<std::pair<std::string_view, Activation>, 5> kGpt2Activations = {
    {{"gelu_new", Activation::kGeluTanh},
     {"gelu_pytorch_tanh", Activation::kGeluTanh},
     {"gelu_fast", Activation::kGeluTanh},
     {"gelu", Activation::kGelu},
     {"relu", Activation::kRelu}}};

// The class that Transformers builds for a model_type; empty for one that is not supported.
std::string_view ArchitectureOf(std::string_view family) {
  if (family == "gpt2") return "GPT2LMHeadModel";
  if (family == "llama") return "LlamaForCausalLM";
  if (family == "qwen2") return "Qwen2ForCausalLM";
  return family == "qwen3" ? "Qwen3ForCausalLM" : "";
}

// Here and below, an absent setting has the value that Transformers gives it.
TransformerConfig ParseGpt2(const JsonSettings& file) {
  const auto size = [&](std::string_view key, std::string_view synonym, int64_t usual) {
    return file.Find<int64_t>(synonym).value_or(file.Find<int64_t>(key).value_or(usual));
  };
  TransformerConfig config = {.vocab_size = file.Find<int64_t>("vocab_size").value_or(50257),
                              .max_length = size("n_positions", "max_position_embeddings", 1024),
                              .layers = size("n_layer", "num_hidden_layers", 12),
                              .width = size("n_embd", "hidden_size", 768),
                              .heads = size("n_head", "num_attention_heads", 12),
                              .norm_epsilon = file.Find<double>("layer_norm_epsilon").value_or(1e-5)};
  config.mlp_width = file.Find<int64_t>("n_inner").value_or(config.mlp_width);
  INFINI_CHECK(config.heads * config.head_size == config.width, "{}: {} heads do not divide a width of {}",
               file.origin(), config.heads, config.width);

  const std::string activation = file.Find<std::string>("activation_function").value_or("gelu_new");
  const auto* const known =
      std::ranges::find_if(kGpt2Activations, [&](const auto& entry) { return entry.first == activation; });
  file.RefuseIf(known == kGpt2Activations.end(), "activation_function");
  config.activation = known->second;
  file.RefuseIf(file.Find<bool>("scale_attn_weights") == false, "scale_attn_weights");
  return config;
}

RopeConfig ParseRope(const JsonSettings& file) {
  // Transformers 4 writes rope_theta beside rope_scaling, and 5 puts both into rope_parameters.
  const std::string_view key = file.IsOn("rope_scaling") ? "rope_scaling" : "rope_parameters";
  const JsonSettings scaling(file.IsOn(key) ? file[key] : json::object(),
                             fmt::format("{}: {}", file.origin(), key));
  for (const JsonSettings* place : {&file, &scaling}) {
    place->RefuseIf(place->Find<double>("partial_rotary_factor").value_or(1) != 1, "partial_rotary_factor");
  }
  for (const auto& [name, value] : scaling.object().items()) scaling.RefuseIf(value.is_object(), name);

  RopeConfig rope;
  rope.theta = scaling.Find<double>("rope_theta").value_or(file.Find<double>("rope_theta").value_or(10000));
  const json& newer_theta = io::Field(file["rope_parameters"], "rope_theta");
  INFINI_CHECK(newer_theta.is_null() || newer_theta == rope.theta,
               "{}: rope_scaling and rope_parameters give different values of rope_theta", file.origin());

  const std::string_view type_key = scaling.IsOn("rope_type") ? "rope_type" : "type";
  const std::string type = scaling.Find<std::string>(type_key).value_or("default");
  if (type == "default") return rope;
  scaling.RefuseIf(type != "llama3", type_key);
  rope.factor = scaling.Get<double>("factor");
  rope.low_frequency_factor = scaling.Get<double>("low_freq_factor");
  rope.high_frequency_factor = scaling.Get<double>("high_freq_factor");
  rope.original_length = scaling.Get<int64_t>("original_max_position_embeddings");
  scaling.Expect(rope.original_length > 0, "original_max_position_embeddings", "positive");
  return rope;
}

TransformerConfig ParseLlama(const JsonSettings& file, const std::string& family) {
  const bool qwen = family != "llama";
  TransformerConfig config = WithLlamaLayers(
      {.vocab_size = file.Get<int64_t>("vocab_size"),
       .max_length = file.Find<int64_t>("max_position_embeddings").value_or(qwen ? 32768 : 2048),
       .layers = file.Get<int64_t>("num_hidden_layers"),
       .width = file.Get<int64_t>("hidden_size"),
       .heads = file.Get<int64_t>("num_attention_heads"),
       .mlp_width = file.Get<int64_t>("intermediate_size"),
       .norm_epsilon = file.Find<double>("rms_norm_eps").value_or(1e-6)},
      ParseRope(file));
  config.family = family;
  config.qk_norm = family == "qwen3";
  config.kv_heads = file.Find<int64_t>("num_key_value_heads").value_or(config.heads);
  config.head_size = file.Find<int64_t>("head_dim").value_or(family == "qwen3" ? 128 : config.head_size);
  config.attention_out_bias = family != "qwen2" && file.Find<bool>("attention_bias").value_or(false);
  config.qkv_bias = family == "qwen2" || config.attention_out_bias;
  config.mlp_bias = !qwen && file.Find<bool>("mlp_bias").value_or(false);

  const std::string activation = file.Find<std::string>("hidden_act").value_or("silu");
  file.RefuseIf(activation != "silu" && activation != "swish", "hidden_act");
  for (const json& type : file["layer_types"]) file.RefuseIf(type != "full_attention", "layer_types");
  return config;
}

// Adds those of "eos_token_id", which is one id or a list.
void AddEndTokens(const JsonSettings& file, std::vector<int64_t>& ids) {
  for (const json& id : file["eos_token_id"]) {
    file.Expect(JsonSettings::IsInt32(id), "eos_token_id", "a token id or a list of them");
    if (std::ranges::count(ids, id.get<int64_t>()) == 0) ids.push_back(id.get<int64_t>());
  }
}

std::vector<std::pair<const char*, double DropoutRates::*>> DropoutKeysOf(std::string_view family) {
  if (family != "gpt2") return {{"attention_dropout", &DropoutRates::attention}};
  return {{"embd_pdrop", &DropoutRates::embedding},
          {"attn_pdrop", &DropoutRates::attention},
          {"resid_pdrop", &DropoutRates::residual}};
}

ModelSettings ParseSettings(const JsonSettings& file) {
  const auto family = file.Get<std::string>("model_type");
  file.Expect(!ArchitectureOf(family).empty(), "model_type", "gpt2, llama, qwen2 or qwen3");
  for (const char* key :
       {"quantization_config", "auto_map", "transformers_weights", "pruned_heads", "add_cross_attention",
        "scale_attn_by_inverse_layer_idx", "use_sliding_window", "rope_interleaved"}) {
    file.RefuseIf(file.IsOn(key), key);
  }
  file.RefuseIf(file.Find<bool>("is_causal") == false, "is_causal");

  ModelSettings settings = {.config = family == "gpt2" ? ParseGpt2(file) : ParseLlama(file, family),
                            .bos_id = file.Find<int64_t>("bos_token_id"),
                            .pad_id = file.Find<int64_t>("pad_token_id")};
  AddEndTokens(file, settings.eos_ids);
  for (const auto& [key, field] : DropoutKeysOf(family)) {
    double& rate = settings.dropout.*field;
    rate = file.Find<double>(key).value_or(rate);
    file.Expect(rate >= 0 && rate <= 1, key, "from 0 to 1");
  }
  settings.config.tied_head = file.Find<bool>("tie_word_embeddings").value_or(family == "gpt2");
  settings.config.init_stddev = file.Find<double>("initializer_range").value_or(0.02);
  file.Expect(settings.config.init_stddev > 0, "initializer_range", "positive");
  try {
    settings.config.Check();
  } catch (const Error& error) {
    Fail("{}: {}", file.origin(), error.what());
  }
  return settings;
}

json Gpt2Json(const TransformerConfig& config) {
  const auto* const known = std::ranges::find_if(
      kGpt2Activations, [&](const auto& entry) { return entry.second == config.activation; });
  return {{"n_positions", config.max_length},
          {"n_layer", config.layers},
          {"n_embd", config.width},
          {"n_head", config.heads},
          {"n_inner", config.mlp_width},
          {"layer_norm_epsilon", config.norm_epsilon},
          {"activation_function", known == kGpt2Activations.end() ? json() : json(known->first)}};
}

// With RoPE in both spellings, so that every version of Transformers reads it.
json LlamaJson(const TransformerConfig& config) {
  const RopeConfig rope = config.rope.value_or(RopeConfig());
  const bool scaled = rope != RopeConfig{.theta = rope.theta};
  const json scaling = {{"rope_type", "llama3"},
                        {"factor", rope.factor},
                        {"low_freq_factor", rope.low_frequency_factor},
                        {"high_freq_factor", rope.high_frequency_factor},
                        {"original_max_position_embeddings", rope.original_length}};
  json parameters = scaled ? scaling : json{{"rope_type", "default"}};
  parameters["rope_theta"] = rope.theta;
  return {{"max_position_embeddings", config.max_length},
          {"num_hidden_layers", config.layers},
          {"hidden_size", config.width},
          {"num_attention_heads", config.heads},
          {"num_key_value_heads", config.kv_heads},
          {"head_dim", config.head_size},
          {"intermediate_size", config.mlp_width},
          {"hidden_act", "silu"},
          {"rms_norm_eps", config.norm_epsilon},
          {"attention_bias", config.attention_out_bias},
          {"mlp_bias", config.mlp_bias},
          {"rope_theta", rope.theta},
          {"rope_scaling", scaled ? scaling : json()},
          {"rope_parameters", parameters}};
}

}  // namespace

ModelSettings SettingsFromJson(std::string_view text, const std::filesystem::path& origin) {
  return ParseSettings({io::ParseJson(text, origin), origin});
}

ModelSettings ReadSettings(const std::filesystem::path& path) {
  ModelSettings settings = ParseSettings({io::ReadJson(path), path});
  const std::filesystem::path generation = path.parent_path() / kGenerationFile;
  if (exists(generation)) AddEndTokens({io::ReadJson(generation), generation}, settings.eos_ids);
  return settings;
}

std::string SettingsToJson(const ModelSettings& settings) {
  const auto& [config, bos_id, pad_id, eos_ids, dropout] = settings;
  json file = config.family == "gpt2" ? Gpt2Json(config) : LlamaJson(config);
  // An absent id would be the family's default, so an unknown one is null.
  file.update({{"model_type", config.family},
               {"architectures", json::array({ArchitectureOf(config.family)})},
               {"vocab_size", config.vocab_size},
               {"tie_word_embeddings", config.tied_head},
               {"initializer_range", config.init_stddev},
               {"dtype", "float32"},
               {"torch_dtype", "float32"},
               {"bos_token_id", bos_id ? json(*bos_id) : json()},
               {"pad_token_id", pad_id ? json(*pad_id) : json()},
               {"eos_token_id", nullptr}});
  for (const auto& [key, field] : DropoutKeysOf(config.family)) {
    if (dropout.*field != UsualDropout(config).*field) file[key] = dropout.*field;
  }
  if (!eos_ids.empty()) file["eos_token_id"] = eos_ids.size() == 1 ? json(eos_ids[0]) : json(eos_ids);
  INFINI_CHECK(ParseSettings({file, "the model's configuration"}).config == config,
               "the model has layers that Hugging Face's {} cannot express", config.family);
  return file.dump(2) + "\n";
}

ModelSettings WithUsualTokens(const TransformerConfig& config) {
  if (config.vocab_size == 50257) return {.config = config, .bos_id = 50256, .eos_ids = {50256}};
  if (config.vocab_size == 128256) return {.config = config, .bos_id = 128000, .eos_ids = {128001, 128009}};
  return {config};
}

}  // namespace infini_train::models

#include "example/common/inference.h"

namespace infini_train::example {

void StoreForInference(const nn::Module& /*model*/, DType /*dtype*/) {}
void QuantizeIfAsked(nn::Module& /*model*/) {}
void ReportPerplexity(double /*loss*/, train::Reporter& /*reporter*/) {}
Examiner::Examiner(const data::Tokenizer* /*tokenizer*/, const models::TransformerConfig& /*config*/) {}
void Examiner::Report(const models::LanguageModel& /*model*/, DType /*dtype*/, int64_t /*step*/,
                      train::Reporter& /*reporter*/) const {}

}  // namespace infini_train::example

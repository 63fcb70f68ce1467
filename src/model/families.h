#pragma once

#include "model/builder.h"

namespace riata {

void build_gpt2(ModelBuilder& builder, const ModelConfig& config);
// Also Mistral and Qwen2.
void build_llama(ModelBuilder& builder, const ModelConfig& config);
void build_t5(ModelBuilder& builder, const ModelConfig& config);
// Also RoBERTa, XLM-R and CamemBERT.
void build_bert(ModelBuilder& builder, const ModelConfig& config);
void build_flaubert(ModelBuilder& builder, const ModelConfig& config);

}  // namespace riata

#pragma once

namespace riata {

class ModelBuilder;
class ModelConfig;

void build_gemma(ModelBuilder& builder, const ModelConfig& given);
void build_gemma2(ModelBuilder& builder, const ModelConfig& given);
void build_gemma3(ModelBuilder& builder, const ModelConfig& given);
void build_gemma4(ModelBuilder& builder, const ModelConfig& given);
void build_gpt2(ModelBuilder& builder, const ModelConfig& config);
void build_gpt_oss(ModelBuilder& builder, const ModelConfig& given);
void build_granite(ModelBuilder& builder, const ModelConfig& config);
void build_llama(ModelBuilder& builder, const ModelConfig& config);
// Also the first Ministral.
void build_mistral(ModelBuilder& builder, const ModelConfig& given);
void build_ministral3(ModelBuilder& builder, const ModelConfig& given);
void build_mixtral(ModelBuilder& builder, const ModelConfig& given);
void build_olmo2(ModelBuilder& builder, const ModelConfig& given);
void build_olmo3(ModelBuilder& builder, const ModelConfig& given);
void build_olmoe(ModelBuilder& builder, const ModelConfig& given);
// Also Phi-4.
void build_phi3(ModelBuilder& builder, const ModelConfig& given);
void build_qwen2(ModelBuilder& builder, const ModelConfig& given);
void build_qwen2_moe(ModelBuilder& builder, const ModelConfig& given);
void build_qwen3(ModelBuilder& builder, const ModelConfig& given);
void build_qwen3_moe(ModelBuilder& builder, const ModelConfig& given);
void build_qwen3_next(ModelBuilder& builder, const ModelConfig& given);
void build_qwen3_5(ModelBuilder& builder, const ModelConfig& given);
void build_qwen3_5_moe(ModelBuilder& builder, const ModelConfig& given);
void build_smollm3(ModelBuilder& builder, const ModelConfig& given);
void build_t5(ModelBuilder& builder, const ModelConfig& config);
// Also RoBERTa, XLM-R and CamemBERT.
void build_bert(ModelBuilder& builder, const ModelConfig& config);
void build_distilbert(ModelBuilder& builder, const ModelConfig& config);
void build_flaubert(ModelBuilder& builder, const ModelConfig& config);

// The text models of multimodal ones.
void build_gemma3_multimodal(ModelBuilder& builder, const ModelConfig& config);
void build_mistral3(ModelBuilder& builder, const ModelConfig& given);
void build_qwen2_vl(ModelBuilder& builder, const ModelConfig& given);
void build_qwen3_vl(ModelBuilder& builder, const ModelConfig& given);

}  // namespace riata

#include <gmock/gmock.h>

#include "options/options.h"
#include "options/readable.h"
#include "temporary_folder.h"

namespace riata {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::IsSupersetOf;
using Words = std::vector<std::string>;

class DeepSpeed : public testing::Test {
 protected:
  Readable read(const std::string& json, Words arguments = {}) {
    arguments.insert(arguments.end(), {"--deepspeed", folder.write("ds.json", json)});
    return Readable(arguments);
  }

  void expect(const std::string& json, const Words& arguments, const Settings& settings) {
    EXPECT_THAT(read(json, arguments).all_settings(), IsSupersetOf(settings)) << json;
  }

  std::string refusal(const std::string& json, const Words& arguments = {}) {
    try {
      read(json, arguments);
    } catch (const InputError& error) {
      return error.what();
    }
    return "accepted";
  }

  TemporaryFolder folder;
};

constexpr const char* kFull = R"({
  "fp16": {"enabled": true, "loss_scale": 0, "initial_scale_power": 12, "hysteresis": 2},
  "optimizer": {"type": "Adam",
                "params": {"lr": 3e-4, "betas": [0.8, 0.95], "eps": 1e-6, "weight_decay": 0.1}},
  "scheduler": {"type": "WarmupDecayLR",
                "params": {"warmup_max_lr": 3e-4, "warmup_num_steps": 1e2, "total_num_steps": 1e9}},
  "zero_optimization": {"stage": 3, "offload_param": {"device": "cpu", "pin_memory": true}},
  "amp": {"enabled": false}, "gradient_clipping": 0.5,
  "train_batch_size": 48, "train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2})";

TEST_F(DeepSpeed, KeysBecomeOptions) {
  expect(kFull, {"--per-device-train-batch-size", "4", "--zero", "auto"},
         {{"precision", "fp16"},
          {"initial_loss_scale", "4096"},
          {"learning_rate", "0.0003"},
          {"adam_beta1", "0.8"},
          {"adam_beta2", "0.95"},
          {"adam_epsilon", "1e-06"},
          {"weight_decay", "0.1"},
          {"lr_scheduler", "warmupdecaylr"},
          {"warmup_steps", "100"},
          {"total_num_steps", "1000000000"},
          {"zero", "3"},
          {"offload", "all"},
          {"max_grad_norm", "0.5"},
          {"batch_size", "48"}});
  expect(R"({"zero_optimization": {"stage": 2.0, "offload_optimizer": {"device": "cpu"},
                                   "offload_param": {"device": "cpu"}}})",
         {}, {{"offload", "optimizer"}});
  expect("\xEF\xBB\xBF{\r\n\"BF16\": {\"Enabled\": \"True\"}, \"_comment\": 1\r\n}", {},
         {{"precision", "bf16"}});
}

TEST_F(DeepSpeed, TheResolvedRecipeNeedsNoFile) {
  const Readable options = read(kFull, {"--run-dir", "/r"});
  const Readable again({folder.write("r.toml", options.to_recipe())});
  Settings expected = options.all_settings();
  expected.erase("deepspeed");
  EXPECT_EQ(again.all_settings(), expected);
}

TEST_F(DeepSpeed, AutoIsLeftToTheFlagsAndAnAbsentKeyHasDeepSpeedsDefault) {
  const std::string open = R"({"bf16": {"enabled": "auto"}, "train_batch_size": "auto",
      "gradient_accumulation_steps": 1,
      "optimizer": {"type": "AdamW", "params": {"lr": "auto", "betas": "auto"}}})";
  expect(open, {}, {{"learning_rate", "5e-05"}, {"precision", "auto"}});
  expect(open, {"--learning-rate", "0.5", "--bf16"},
         {{"learning_rate", "0.5"}, {"precision", "bf16"}});
  EXPECT_FALSE(read(open, {"--batch-size", "7"}).given("gradient_accumulation_steps"));

  const std::string bare = R"({"scheduler": {"type": "WarmupLR"},
      "optimizer": {"type": "AdamW", "params": {"torch_adam": true}}})";
  expect(bare, {},
         {{"learning_rate", "0.001"},
          {"warmup_steps", "1000"},
          {"weight_decay", "0.01"},
          {"precision", "fp32"}});
  expect(bare, {"--warmup-ratio", "0.1", "--learning-rate", "0.5"},
         {{"learning_rate", "0.5"}, {"warmup_steps", "0"}});
}

TEST_F(DeepSpeed, AConflictNamesBoth) {
  for (const auto& [flag, value, key] : std::vector<std::array<std::string, 3>>{
           {"--learning-rate", "1e-3", "scheduler.params.warmup_max_lr"},
           {"--lr-scheduler-type", "cosine", "scheduler.type"},
           {"--warmup-ratio", "0.1", "scheduler.params.warmup_num_steps"},
           {"--zero", "2", "zero_optimization.stage"},
           {"--offload", "none", "zero_optimization.offload_param.device"},
           {"--bf16", "true", "fp16.enabled"},
           {"--batch-size", "8", "train_batch_size"},
           {"--gradient-accumulation-steps", "3", "gradient_accumulation_steps"}}) {
    EXPECT_THAT(refusal(kFull, {flag, value}),
                AllOf(HasSubstr(flag), HasSubstr("ds.json: " + key)));
  }
  EXPECT_THAT(
      refusal(kFull, {folder.write("r.toml", "\nmax_grad_norm = 1")}),
      AllOf(HasSubstr("r.toml, line 2"), HasSubstr("gradient_clipping disagree (1 and 0.5)")));
  EXPECT_THAT(refusal(R"({"bf16": {"enabled": false}})", {"--bf16"}), HasSubstr("--bf16 and "));
  EXPECT_THAT(refusal(R"({"train_batch_size": 8})", {"--per-device-train-batch-size", "2"}),
              HasSubstr("both set the batch size"));
}

TEST_F(DeepSpeed, WhatWouldChangeTheResultIsRefused) {
  for (
      const auto& [json, message] : std::vector<std::array<std::string, 2>>{
          {R"({"optimizer": {"type": "Lamb"}})", "optimizer.type is lamb"},
          {R"({"optimizer": {"type": "Adam", "params": {"adam_w_mode": false, "weight_decay": 1}}})",
           "adam_w_mode is false"},
          {R"({"optimizer": {"type": "Adam", "params": {"amsgrad": true}}})", "amsgrad is true"},
          {R"({"optimizer": {"type": "Adam", "params": {"betas": [0.9]}}})", "two numbers"},
          {R"({"scheduler": {"type": "OneCycle"}})", "scheduler.type is onecycle"},
          {R"({"scheduler": {"type": "WarmupDecayLR"}, "optimizer": {"type": "Adam", "params": {"lr": 1}}})",
           "disagree (0.001 and 1)"},
          {R"({"zero_optimization": {"zero_quantized_weights": true}})", "zero_quantized_weights"},
          {R"({"zero_optimization": {"offload_param": {"device": "nvme"}}})",
           "only to host memory"},
          {R"({"zero_optimization": {"stage": 4}})", "stage takes one of"},
          {R"({"fp16": {"enabled": true}, "bf16": {"enabled": true}})", "disagree"},
          {R"({"train_batch_size": 10, "gradient_accumulation_steps": 4})", "parts of 4"},
          {R"({"gradient_cliping": 1})", "check its spelling"},
          {"{\n\"a\": 1,\n}", "line 3"},
          {"[]", "must hold a JSON object"}}) {
    EXPECT_THAT(refusal(json), HasSubstr(message)) << json;
  }
}

}  // namespace
}  // namespace riata

#include "options/options.h"

#include <gmock/gmock.h>

#include "options/provenance.h"
#include "options/readable.h"
#include "options/trainer_arguments.h"
#include "temporary_folder.h"

namespace riata {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

std::string refusal(const std::vector<std::string>& arguments, Steps accepted = kEveryStep) {
  try {
    const Readable options(arguments, accepted);
  } catch (const InputError& error) {
    return error.what();
  }
  return "accepted";
}

TEST(Options, AFlagBeatsTheRecipeWhichBeatsTheDefault) {
  TemporaryFolder folder;
  const auto recipe = folder.write("r.toml", "learning_rate = 1e-3\nepochs = 2\n");
  const Readable options({recipe, "--epochs", "5", "--max-steps", "-1"});
  EXPECT_EQ(options.real("learning_rate"), 1e-3);
  EXPECT_EQ(options.real("epochs"), 5);
  EXPECT_EQ(options.integer("max_steps"), -1);
  EXPECT_EQ(options.integer("batch_size"), 32);
}

TEST(Options, TrainersNamesWork) {
  const Readable options(
      {"--num_train_epochs=4", "--bf16", "--fp16", "False", "--output-dir", "x"});
  EXPECT_EQ(options.real("epochs"), 4);
  EXPECT_EQ(options.text("precision"), "bf16");
  EXPECT_EQ(options.run_dir(), "x");
}

TEST(Options, ARecipeAsPeopleSaveItReadsLikeACleanOne) {
  TemporaryFolder folder;
  const auto recipe =
      folder.write("r.toml",
                   "\xEF\xBB\xBF# Run\r\n\r\n[training]\r\nLearning-Rate = \"1e-3\"\r\nzero = 3\r\n"
                   "precision = \"BF16\"\r\n");
  const Readable options({recipe});
  EXPECT_EQ(options.real("learning_rate"), 1e-3);
  EXPECT_EQ(options.text("zero"), "3");
  EXPECT_EQ(options.text("precision"), "bf16");
}

TEST(Options, RecipePathsAreRelativeToTheRecipeAndMayUseVariables) {
  TemporaryFolder folder;
  ASSERT_EQ(setenv("RIATA_TEST_PLACE", "/a b", 1), 0);
  const auto recipe = folder.write(
      "r.toml", "train_file = ['t.txt', '${RIATA_TEST_PLACE}/$$(x)']\nmodel = 'org/name'\n");
  const Readable options({recipe});
  EXPECT_THAT(options.list("train_file"), ElementsAre(folder.path() / "t.txt", "/a b/$(x)"));
  EXPECT_EQ(options.text("model"), "org/name");
  EXPECT_THAT(refusal({folder.write("u.toml", "run_dir = '$RIATA_TEST_UNSET/x'")}),
              HasSubstr("line 1: run_dir: $RIATA_TEST_UNSET is not set"));
}

TEST(Options, TheResolvedRecipeGivesTheSameOptions) {
  TemporaryFolder folder;
  const Readable options({"--train-file", "/a $b", "/c\"'\n.txt", "--run-dir", "/r", "--fp16",
                          "--learning-rate", "3e-7", "--from-scratch"});
  EXPECT_EQ(Readable({folder.write("r.toml", options.to_recipe())}).all_settings(),
            options.all_settings());
}

TEST(Options, MistakesNameTheirFix) {
  TemporaryFolder folder;
  EXPECT_THAT(refusal({"--learning-rat", "1"}), HasSubstr("nearest is --learning-rate"));
  EXPECT_THAT(refusal({"--nodes", "2"}, kFinetune), HasSubstr("put -N before it"));
  EXPECT_THAT(refusal({"-N2"}, kFinetune), HasSubstr("put -N before it"));
  EXPECT_THAT(refusal({"--zero", "4"}), HasSubstr("one of auto, 0, 1, 2, 3"));
  EXPECT_THAT(refusal({"--batch-size", "1.5"}), HasSubstr("whole number"));
  EXPECT_THAT(refusal({"--batch-size", "0"}), HasSubstr("at least 1"));
  EXPECT_THAT(refusal({"--learning-rate", "0,1"}), HasSubstr("takes a number"));
  EXPECT_THAT(refusal({"--run-dir", "--overwrite"}), HasSubstr("needs a value"));
  EXPECT_THAT(refusal({"--run-dir", "my", "run"}), HasSubstr("quote a value"));
  EXPECT_THAT(refusal({"--bf16", "--fp16"}), HasSubstr("--bf16 and --fp16 disagree"));
  EXPECT_THAT(refusal({"--zero", "3"}, kGather), HasSubstr("no step of this job reads --zero"));
  EXPECT_THAT(refusal({folder.write("r.toml", "\nepoch = 1")}),
              HasSubstr("r.toml, line 2: there is no key epoch; the nearest is epochs"));
  EXPECT_THAT(refusal({folder.write("s.toml", "model = gpt2")}), HasSubstr("s.toml, line 1"));
  std::string deep = "a";
  for (int i = 0; i < 100000; ++i) deep += ".a";
  EXPECT_THAT(refusal({folder.write("d.toml", deep + " = 1")}), HasSubstr("dots"));
}

TEST(Options, OnlyANearNameIsSuggested) {
  EXPECT_THAT(refusal({"--frobnicate"}), testing::Not(HasSubstr("nearest")));
  EXPECT_EQ(nearest_option("num_layers"), "");
  EXPECT_EQ(nearest_option("lernin_rate"), "learning_rate");
}

TEST(Options, AFlagRulesOutTheRecipesRival) {
  TemporaryFolder folder;
  const std::string recipe = folder.write(
      "r.toml",
      "max_steps = 3\nwarmup_steps = 2\nbatch_size = 4\neval_fraction = 0.1\ntext_field = 'a'\n"
      "vocab_size = 300");
  const Readable options({recipe, "--epochs", "2", "--warmup-ratio", "0.5", "--eval-file", "e",
                          "--per-device-train-batch-size", "1", "--source-template", "{b}",
                          "--tokenizer", "t"});
  for (const char* name :
       {"max_steps", "warmup_steps", "batch_size", "eval_fraction", "text_field", "vocab_size"}) {
    EXPECT_TRUE(Readable({recipe}).given(name));
    EXPECT_FALSE(options.given(name)) << name;
  }
  EXPECT_EQ(Readable({folder.write("s.toml", "epochs = 7"), "--max-steps", "-1"}).real("epochs"),
            7);
  EXPECT_THAT(Readable({"--epochs", "1", "--max-steps", "5"}).notes(),
              testing::ElementsAre("--max-steps overrides --epochs"));
}

TEST(Options, TrainersOtherArgumentsAreNotedOrRefused) {
  TemporaryFolder folder;
  const Readable options({folder.write("r.toml", "optim = 'adamw_torch'"), "--do_train",
                          "--report_to", "wandb", "tensorboard", "--dataloader-num-workers", "4"});
  EXPECT_THAT(
      options.notes(),
      testing::ElementsAre(HasSubstr("--do_train, --report_to, --dataloader-num-workers, optim")));
  EXPECT_EQ(options.all_settings().at("learning_rate"), "5e-05");
  EXPECT_THAT(refusal({"--optim", "adafactor"}), HasSubstr("only AdamW"));
  EXPECT_THAT(refusal({folder.write("s.toml", "label_smoothing_factor = 0.1")}),
              HasSubstr("line 1: label_smoothing_factor"));
  for (const TrainerArgument& argument : trainer_arguments()) {
    for (const std::string_view name : argument.names) {
      EXPECT_EQ(find_option(name).of_trainer, &argument) << name;
    }
  }
}

TEST(Options, ATextMayStartWithDashes) {
  for (const std::string text : {"--- {a}", "--", "-h", "-N2", ":", "--a b", "-"}) {
    EXPECT_EQ(Readable({"--source-template", text, "--seed", "1"}).text("source_template"), text);
  }
  EXPECT_EQ(Readable({"--prompt=--overwrite"}).text("prompt"), "--overwrite");
}

TEST(Options, ARecipeMayListManyFilesButNotNestDeeply) {
  TemporaryFolder folder;
  std::string list = "# " + std::string(3000, '.') + "\ntrain_file = [";
  for (int i = 0; i < 30000; ++i) list += fmt::format("'/{:040}.txt', \"\\\".gz\", ", i);
  EXPECT_EQ(Readable({folder.write("r.toml", list + "]")}).list("train_file").size(), 60000);
  std::string key = "a";
  for (int i = 0; i < 1900; ++i) key += ".a";
  std::string nested = key + " = [\n";
  for (int i = 0; i < 100; ++i) nested += "{" + key + " = [\n";
  EXPECT_THAT(refusal({folder.write("s.toml", nested)}), HasSubstr("s.toml, line 2: over 2000"));
}

TEST(Provenance, AnOutputIsUpToDateToBeMadeOrSomeoneElses) {
  const Settings made{{"a", "1"}};
  const Settings other{{"a", "2"}};
  const auto verdict = [](const Output& output, const Settings& wanted) {
    return compare(output, wanted).verdict;
  };
  EXPECT_EQ(compare(std::nullopt, made).verdict, Verdict::kToBeMade);
  EXPECT_EQ(verdict({.made_from = made, .claim = "x"}, made), Verdict::kUpToDate);
  EXPECT_EQ(verdict({.made_from = made, .is_whole = false, .claim = "x"}, made),
            Verdict::kToBeMade);
  EXPECT_EQ(verdict({.made_from = made}, other), Verdict::kToBeMade);
  EXPECT_EQ(verdict({.made_from = made, .claim = "x"}, other), Verdict::kSomeoneElses);
  EXPECT_EQ(verdict({.claim = "x"}, {}), Verdict::kSomeoneElses);
  EXPECT_EQ(judge(Output{.made_from = made, .claim = "x"}, other, true).verdict,
            Verdict::kToBeMade);
  EXPECT_THROW(judge(Output{.made_from = made, .claim = "x"}, other, false), InputError);
  EXPECT_THROW(judge(Output{.made_from = made, .claim = "x", .is_in_use = true}, other, true),
               InputError);
}

TEST(Options, OnlyChangesToTheResultAreDescribed) {
  const Settings before = Readable({"--zero", "1"}).result_settings(kTrain);
  const Settings now = Readable({"--learning-rate", "0.001"}).result_settings(kTrain);
  EXPECT_EQ(describe_changes(before, now), "learning_rate was 5e-05 and is now 0.001");
  EXPECT_EQ(describe_changes({}, before), "");
}

TEST(Options, EveryDefaultIsValidAndEveryNameIsUnique) {
  EXPECT_FALSE(Options({}).all_settings().empty());
  for (const OptionGroup& group : option_table()) {
    for (const Option& option : group.options) {
      EXPECT_EQ(find_option(option.name).option, &option) << option.name;
      for (const Alias& alias : option.aliases) EXPECT_EQ(find_option(alias.name).option, &option);
    }
  }
}

}  // namespace
}  // namespace riata

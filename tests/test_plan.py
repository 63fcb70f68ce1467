"""riata-plan, from configs of the published sizes. test_memory.py holds it to measured memory."""

import json
import re
import shlex
import sys

import pytest
from support import ROOT, make_tiny_gpt2, riata, run, sample_lines
from support.launch import flags_of

GIB = 2**30
LLAMA_8B = {
    "model_type": "llama",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "max_position_embeddings": 131072,
    "vocab_size": 128256,
    "tie_word_embeddings": False,
}
FLAN_T5_XXL = {
    "model_type": "t5",
    "d_model": 4096,
    "d_ff": 10240,
    "d_kv": 64,
    "num_heads": 64,
    "num_layers": 24,
    "feed_forward_proj": "gated-gelu",
    "vocab_size": 32128,
    "tie_word_embeddings": False,
}
SITE = """
title = "Ranch"
default_partition = "big"
scratch_gb = 250
minimum_charge_minutes = 30
[partitions.big]
select = "--constraint=gpu&big"
gpus = 4
gpu_memory_gib = 80
memory_gb = 512
local_disk_gb = 100
max_nodes = 4
max_hours = 2
service_units = 5
"""


@pytest.fixture
def plan(tmp_path):
    """Runs riata-plan on a folder that holds only `config`."""

    def with_config(config, *words, **options):
        (tmp_path / "config.json").write_text(json.dumps(config))
        options = {"model": tmp_path, "run_dir": tmp_path / "run"} | options
        result = riata("plan", *words, env={"RIATA_ROOT": ROOT}, **options)
        return json.loads(result.stdout) if options.get("json") else result

    return with_config


@pytest.fixture
def site(tmp_path):
    path = tmp_path / "ranch.toml"
    path.write_bytes(b"\xef\xbb\xbf" + SITE.replace("\n", "\r\n").encode())
    return path


def state(layout):
    return sum(layout["memory"][kind] for kind in ("weights", "gradients", "optimizer"))


def test_flan_t5_xxl_fits_on_eight_gpus_without_offload(plan):
    lengths = {"max_length": 512, "max_target_length": 129, "num_beams": 4, "batch_size": 64}
    found = plan(FLAN_T5_XXL, gpus=8, gpu_memory="40G", json=True, **lengths)
    assert found["parameters"] == 11_135_332_352
    assert found["fits"] and found["layout"]["offload"] == "none"
    assert state(found["layout"]) == pytest.approx(18 * found["parameters"] / 8, rel=0.01)
    # Keys and values in bf16 for 24 layers: of 16 sources, and of 64 beams with some spare room.
    a_token = 24 * 2 * 4096 * 2
    expected = a_token * (16 * 512 + 64 * 129)
    assert expected <= found["evaluation"]["cache"] <= 1.1 * expected


def test_weights_are_fetched_further_ahead_only_into_spare_memory(plan):
    options = {"gpus": 8, "zero": 3, "max_length": 1024, "batch_size": 8, "json": True}
    roomy = plan(LLAMA_8B, gpu_memory="80G", **options)["layout"]
    near = plan(LLAMA_8B, gpu_memory="80G", prefetch=1, **options)["layout"]
    assert (roomy["prefetch"], near["prefetch"]) == (3, 1)
    assert roomy["flags"] == near["flags"] + " --prefetch 3"
    assert roomy["memory"]["buffers"] > near["memory"]["buffers"]
    limit = {"memory_limit": int(near["memory"]["device"] / 0.899)}
    tight = plan(LLAMA_8B, gpu_memory="80G", **options | limit)["layout"]
    assert tight["flags"] == near["flags"]


def test_fp8_is_for_hopper(plan):
    options = {"site": "lonestar6", "lora_r": 16, "precision": "fp8"}
    assert "older than Hopper" in plan(LLAMA_8B, expect=2, **options).stderr
    found = plan(LLAMA_8B, partition="gpu-h100", json=True, **options)
    assert {layout["precision"] for layout in found["layouts"]} == {"fp8"}


def test_llama_on_lonestar6(plan):
    assert plan(LLAMA_8B, site="lonestar6", lora_r=16, json=True)["fits"]

    two = plan(LLAMA_8B, site="Lonestar6", partition="gpu-a100", nodes=2, json=True)
    assert two["parameters"] == 8_030_261_248
    assert two["fits"] and state(two["layout"]) / GIB == pytest.approx(22.4, abs=0.1)
    fitting = [layout for layout in two["layouts"] if layout["fits"]]
    # A pipeline that nearly fills the GPUs would have to be faster by more than it is.
    fitting = [layout for layout in fitting if layout["pipeline_stages"] == 1]
    assert two["layouts"][two["fastest"]] == min(fitting, key=lambda it: it["step_seconds"])

    one = plan(LLAMA_8B, site="lonestar6", json=True, expect=2)
    assert state(one["layout"]) > 40 * GIB
    assert {layout["offload"] for layout in one["layouts"] if layout["fits"]} == {
        "optimizer",
        "all",
    }
    text = plan(LLAMA_8B, site="lonestar6", expect=2)
    assert re.search(r"without offload.* --offload \w+, or on 2 nodes, or with LoRA", text.stderr)
    assert re.fullmatch(r"sbatch -p gpu-a100 -N 1 .* --offload \w+", text.stdout.splitlines()[-1])


def test_parameters_are_counted_as_transformers_counts_them(plan):
    import torch
    import transformers

    hybrids = ("gemma", "gemma4_text", "qwen3_5_text", "qwen3_5_moe_text", "qwen3_next")
    for kind in (
        "qwen3",
        "gemma2",
        "gemma3_text",
        "phi3",
        "olmo3",
        "smollm3",
        "ministral3",
        *hybrids,
    ):
        with torch.device("meta"):
            model = transformers.AutoModelForCausalLM.from_config(
                transformers.AutoConfig.for_model(kind)
            )
        forecast = plan({"model_type": kind}, nodes=4, gpus=8, gpu_memory="80G", json=True)
        assert forecast["parameters"] == model.num_parameters(), kind
    text = LLAMA_8B | {"intermediate_size": 12288, "num_hidden_layers": 36, "vocab_size": 151936}
    config = {"model_type": "qwen3_vl", "text_config": text | {"model_type": "qwen3_vl_text"}}
    assert (
        "8,190,735,360 parameters in its text model"
        in plan(config, gpus=8, gpu_memory="80G").stdout
    )


@pytest.mark.parametrize("precision", ["bf16", "fp32"])
def test_a_window_saves_time_on_long_examples(plan, precision):
    options = {
        "gpus": 8,
        "gpu_memory": "400G",
        "max_length": 65536,
        "precision": precision,
        "keep_attention": "false",
        "json": True,
    }
    config = LLAMA_8B | {"model_type": "mistral"}
    whole, windowed = (
        plan(config | changes, zero=3, recompute="all", **options)["layout"]["step_seconds"]
        for changes in (
            {"sliding_window": None},
            {"sliding_window": 1024, "attention_dropout": 0.1},
        )
    )
    assert windowed < whole / 2


def test_the_nodes_that_are_advised_are_the_fewest_that_fit(plan):
    small = {"gpus": 2, "gpu_memory": "16G", "host_memory": "32G", "max_length": 512}
    refused = plan(LLAMA_8B, expect=2, **small)
    assert "sbatch" not in refused.stdout
    nodes = int(re.search(r"on (\d+) nodes", refused.stderr)[1])
    assert plan(LLAMA_8B, nodes=nodes, json=True, **small)["fits"]
    assert not plan(LLAMA_8B, nodes=nodes - 1, json=True, expect=None, **small)["fits"]


def test_hours_cost_and_disks(plan, site):
    options = {"site": site, "nodes": 2, "price": 3, "json": True}
    found = plan(LLAMA_8B, max_steps=10000, **options)
    hours = 10000 * found["layout"]["step_seconds"] / 3600
    assert found["seconds"] == pytest.approx(3600 * hours)
    assert (found["service_units"], found["money"]) == pytest.approx((10 * hours, 6 * hours))
    assert found["time_limit_minutes"] == 120 and found["jobs"] >= hours / 2 > 1
    checkpoint = 12 * found["parameters"]
    assert found["shared_disk"] == {"needed": 3 * checkpoint, "room": 250e9, "fits": False}
    assert found["local_disk"] == {"needed": 4 * checkpoint, "room": 100e9, "fits": False}
    assert sum("the checkpoints don't fit" in warning for warning in found["warnings"]) == 2

    short = plan(LLAMA_8B, max_steps=1, keep=1, **options)
    assert short["service_units"] == 5 and short["shared_disk"]["fits"]


def test_the_sbatch_line_keeps_the_jobs_arguments_as_text(plan, site, tmp_path):
    template = "it's $(date) `a` {text}\n"
    words = ["--nodes=2", "--source-template", template, "--price", "1", "--lora-r", "8"]
    env, variable, *command = shlex.split(plan(LLAMA_8B, *words, site=site, json=True)["command"])
    assert (env, variable) == ("env", f"RIATA_SITE={site}")
    request = ["--constraint=gpu&big", "-N", "2", "--gpus-per-node=4", "-t", "2:00:00"]
    assert command[:7] == ["sbatch", *request]
    assert command[7].endswith("jobs/finetune.sh")
    assert command[8:12] == ["--source-template", template, "--lora-r", "8"]
    run("riata-options", "--job", "finetune", *command[8:])


def test_warnings_of_the_batch_and_the_evaluation(plan):
    options = {"site": "lonestar6", "lora_r": 8, "task": "sft", "json": True}
    (idle,) = plan(LLAMA_8B, batch_size=2, **options)["warnings"]
    assert "too small to keep 3 GPUs busy" in idle
    (full,) = plan(LLAMA_8B, num_beams=8, **options)["warnings"]
    smaller = re.search(r"evaluation doesn't fit; give --eval-batch-size (\d+)", full)[1]
    assert plan(LLAMA_8B, num_beams=8, eval_batch_size=smaller, **options)["evaluation"]["fits"]


def test_short_text_is_not_refused_for_a_length_that_it_lacks(plan, tmp_path):
    text = tmp_path / "text.txt"
    text.write_text("\n".join(sample_lines(101)))
    options = {"site": "lonestar6", "lora_r": 8, "max_length": 131072, "epochs": 2, "json": True}
    options |= {"mlp_tile_tokens": 0, "offload_activations": "false", "context_parallel": 1}
    found = plan(LLAMA_8B, train_file=text, **options)
    assert found["steps"] == 8 and "only if its examples are short" in found["warnings"][0]
    plan(LLAMA_8B, train_file=text, concatenate=True, expect=2, **options)


def test_the_plan_for_here_is_what_training_chooses(workload, tmp_path):
    options = {"batch_size": 20, "epochs": 1, "memory_limit": "2G", "device": "cpu"}
    source = {"model": workload.model, "dataset": workload.dataset}
    found = json.loads(riata("plan", json=True, env={"RIATA_RANKS": 3}, **source, **options).stdout)
    assert (found["ranks"], found["steps"]) == (3, 3)
    assert found["longest_example"] == max(len(e["input_ids"]) for e in workload.train_examples)
    assert found["layout"]["flags"] in workload.train(tmp_path, ranks=3, **options).stdout


def test_the_program_that_is_shown_is_the_one_that_trains(workload, tmp_path):
    options = {"zero": 3, "recompute": 1, "max_steps": 1, "device": "cpu", "show_program": True}
    source = {"model": workload.model, "dataset": workload.dataset}
    listing = riata("plan", env={"RIATA_RANKS": 2}, **source, **options).stdout
    assert re.search(r"^recompute +block 0\nbackward +block 0$", listing, re.M)
    assert listing in workload.train(tmp_path, ranks=2, **options).stdout


def test_a_dataset_that_would_be_made_again_is_not_used(workload, text_file):
    folder = workload.dataset.parent
    options = {
        "model": workload.model,
        "run_dir": folder,
        "train_file": folder / "train_file.jsonl",
    }
    assert "the 53 examples of" in riata("plan", **options).stdout
    for change in ({"max_length": 20}, {"train_file": text_file}):
        assert "from the input files" in riata("plan", **options | change).stdout


def test_the_plan_for_evaluation_is_near_its_measured_peak(tmp_path):
    """Most of it is the cache of 128 beams."""
    model = make_tiny_gpt2(tmp_path / "model", n_embd=128, n_layer=12)
    pairs = [
        {"prompt": " ".join(sample_lines(30, seed)), "completion": " the rope"} for seed in range(4)
    ]
    data = tmp_path / "pairs.jsonl"
    data.write_text("\n".join(map(json.dumps, pairs)))
    options = {"model": model, "run_dir": tmp_path, "max_length": 300}
    riata("preprocess", train_file=data, eval_file=data, **options)
    options |= {"num_beams": 32, "max_new_tokens": 3, "min_new_tokens": 3, "device": "cpu"}
    planned = json.loads(riata("plan", json=True, env={"RIATA_RANKS": 1}, **options).stdout)
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024)"
    )
    measured = int(
        run(sys.executable, "-c", script, "riata-eval", *flags_of(options)).stdout.split()[-1]
    )
    assert planned["evaluation"]["cache"] > measured / 2
    assert 0.97 * measured <= planned["evaluation"]["device"] <= 1.1 * measured


def test_one_gpu_a_node_runs_at_the_networks_rate(plan, site):
    seconds = []
    for rate in (50, 100):
        site.write_text(SITE.replace("gpus = 4", f"gpus = 1\nnetwork_gb_s = {rate}"))
        planned = plan(LLAMA_8B, site=site, nodes=4, zero=3, json=True)
        seconds.append(planned["layout"]["step_seconds"])
    assert seconds[1] < seconds[0]


def test_every_site_is_read(plan):
    for path in (ROOT / "jobs" / "sites").glob("*.toml"):
        gpus = {"gpus": 4, "gpu_memory": "40G"} if path.stem == "slurm" else {}
        command = plan(LLAMA_8B, site=path.stem, lora_r=8, json=True, **gpus)["command"]
        (script,) = (word for word in shlex.split(command) if word.endswith(".sh"))
        assert (ROOT / script).is_file()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"site": "lonestar"}, "give one of frontera, lonestar6"),
        ({"site": "lonestar6", "partition": "gpu"}, "give --partition one of gpu-a100"),
        ({"site": "lonestar6", "nodes": 9}, "at most 8"),
        ({"site": "frontera", "bf16": True}, "have no bf16"),
        ({"gpus": 2}, "give --gpu-memory"),
        ({"site": "vista", "train_file": "missing.txt"}, "missing.txt"),
    ],
)
def test_mistakes_name_their_fix(plan, options, message):
    assert message in plan(LLAMA_8B, expect=2, **options).stderr


def test_a_broken_site_and_a_misplaced_flag(plan, site):
    site.write_text(SITE.replace("gpu_memory_gib = 80", 'gpu_memory_gib = "80 GB"'))
    assert "line 9: gpu_memory_gib takes a number" in plan(LLAMA_8B, site=site, expect=2).stderr
    assert "put -N before it" in riata("train", nodes=2, expect=2).stderr


def test_a_gpu_keeps_a_margin_of_what_it_offers(plan):
    options = {"site": "lonestar6", "nodes": 2, "batch_size": 64, "max_length": 512}
    layouts = plan(FLAN_T5_XXL, json=True, expect=None, **options)["layouts"]
    assert 30 < max(row["memory"]["device"] for row in layouts if row["fits"]) / GIB <= 38.62
    assert "so a layout fits in 38.6 GiB" in plan(FLAN_T5_XXL, expect=None, **options).stdout


def test_offload_is_not_advised_for_a_slight_gain(plan):
    large = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    options = {"site": "lonestar6", "nodes": 8, "lora_r": 16, "lora_targets": "all-linear"}
    config = LLAMA_8B | large | {"num_attention_heads": 64}
    found = plan(config, max_length=4096, json=True, **options)
    assert found["fits"] and "--offload" not in found["command"]


@pytest.mark.parametrize("keep", [1, 9])
def test_the_advice_on_disks_can_be_followed(plan, site, keep):
    options = {"site": site, "nodes": 2, "json": True}
    warnings = " ".join(plan(LLAMA_8B, keep=keep, **options)["warnings"])
    assert re.findall(r"lower --keep to (\d+)", warnings) == ([] if keep == 1 else ["1"])
    for nodes in re.findall(r"use (\d+) nodes", warnings):
        assert plan(LLAMA_8B, keep=keep, **options | {"nodes": nodes})["local_disk"]["fits"]


QWEN3_30B = {
    "model_type": "qwen3_moe",
    "num_hidden_layers": 48,
    "head_dim": 128,
    "max_position_embeddings": 40960,
}


@pytest.mark.parametrize(
    "config", [QWEN3_30B, {"model_type": "mixtral"}, {"model_type": "gpt_oss"}], ids=str
)
def test_a_mixture_counts_all_its_parameters(plan, tmp_path, config):
    import torch
    import transformers

    forecast = plan(config, site="vista", nodes=64, lora_r=8, json=True)
    with torch.device("meta"):
        shape = transformers.AutoConfig.from_pretrained(tmp_path)
        model = transformers.AutoModelForCausalLM.from_config(shape)
    assert forecast["parameters"] - forecast["trained_parameters"] == model.num_parameters()
    experts = sum(each.numel() for name, each in model.named_parameters() if ".experts." in name)
    idle = experts - experts * shape.num_experts_per_tok // shape.num_experts
    assert forecast["active_parameters"] == forecast["parameters"] - idle


def test_a_site_with_no_template_gets_its_gpus_and_is_told_of_a_slip(plan, tmp_path):
    site = tmp_path / "ours.toml"
    site.write_text("[partitions.a100]\ngpus = 4\ngpu_memory_gib = 80\nmax_hour = 2\n")
    said = plan(LLAMA_8B, site=site, partition="a100")
    assert said.stdout.splitlines()[-1].startswith(
        f"env RIATA_SITE={site} sbatch -p a100 -N 1 --gpus-per-node=4 "
    )
    assert "line 4: max_hour means nothing there" in said.stderr


def test_experts_are_divided_unasked(plan):
    said = plan(QWEN3_30B, nodes=2, gpus=8, gpu_memory="80GiB", batch_size=64).stdout
    assert re.search(r"\* zero \d, ep [48]\b", said)
    assert "each may get 1.25 times its share of tokens" in said


def test_a_slow_link_brings_a_pipeline_unless_a_stage_is_named(plan):
    options = {"site": "vista", "nodes": 4, "max_length": 2048, "batch_size": 32, "json": True}
    assert plan(LLAMA_8B, link_gbps=1e4, **options)["layout"]["pipeline_stages"] == 1
    slow = plan(LLAMA_8B, link_gbps=10, **options)
    assert slow["layout"]["pipeline_stages"] == 4 and 0 < slow["layout"]["bubble"] < 0.2
    assert "--pipeline-stages 4" in slow["command"]
    assert plan(LLAMA_8B, link_gbps=10, zero=3, **options)["layout"]["pipeline_stages"] == 1


def test_long_examples_find_a_layout(plan):
    options = {"batch_size": 1, "json": True}
    split = plan(LLAMA_8B, site="lonestar6", nodes=2, max_length=131072, **options)
    assert split["fits"] and split["layout"]["context_parallel"] > 1
    options |= {"gpus": 1, "gpu_memory": "80GiB", "host_memory": "512GiB", "offload": "all"}
    longer = LLAMA_8B | {"max_position_embeddings": 500_000}
    flags = plan(longer, max_length=500_000, **options)["layout"]["flags"]
    assert "--mlp-tile-tokens" in flags and "--offload-activations" in flags

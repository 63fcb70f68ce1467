"""riata-gather on checkpoints that FSDP, Accelerate, PEFT and DeepSpeed wrote."""

import json
import pickle
import shutil
import sys

import pytest
import torch
from peft import PeftModel, get_peft_model_state_dict
from safetensors.torch import save_file
from support import ROOT, make_tokenizer, riata, run
from support.gathering import (
    assert_identical,
    flip_byte,
    load_whole,
    raw_bytes,
    read_weights,
    snapshot,
)
from transformers import AutoModelForCausalLM, LlamaConfig, MixtralConfig

PROBE = torch.arange(40).reshape(2, 20) * 7 % 200
SHARDS = "pytorch_model_fsdp_0"


@pytest.fixture(scope="module")
def made(tmp_path_factory, tiny_gpt2):
    """The base models, and the checkpoints of support/foreign.py."""
    root = tmp_path_factory.mktemp("foreign")
    shutil.copytree(tiny_gpt2, root / "gpt2")
    sizes = {"vocab_size": 331, "hidden_size": 48, "intermediate_size": 60, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 4, "num_key_value_heads": 2}
    configs = {
        "llama": LlamaConfig(**sizes),
        "mixtral": MixtralConfig(**sizes, num_local_experts=3),
    }
    for name, config in configs.items():
        torch.manual_seed(0)
        AutoModelForCausalLM.from_config(config).save_pretrained(root / name)
        make_tokenizer(root / name)
    run(sys.executable, ROOT / "tests/support/foreign.py", root, timeout=900)
    return root


def converted(made, name, *keys):
    """What the library's own converter made of a checkpoint."""
    state = torch.load(made / f"{name}.pt", weights_only=False)
    for key in keys:
        state = state[key]
    return dict(state)


def without_tied_head(state):
    assert torch.equal(state.pop("lm_head.weight"), state["transformer.wte.weight"])
    return state


def copy_of(made, name, tmp_path):
    return shutil.copytree(made / name, tmp_path / "copy")


def refused(checkpoint, tmp_path, **options):
    """The message of a gather that must fail, once, and leave nothing behind."""
    result = riata("gather", checkpoint=checkpoint, output=tmp_path / "out", expect=2, **options)
    assert result.stderr.count("error:") == 1
    assert not list(tmp_path.glob("out*"))
    return result.stderr


def assert_logits(model, logits_file):
    torch.testing.assert_close(model(PROBE).logits, torch.load(logits_file), atol=2e-5, rtol=1e-5)


def load_adapter(base, folder):
    """The adapter on its base. PEFT only warns of keys that match nothing, so compare them."""
    model = PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(base), folder)
    wanted = get_peft_model_state_dict(model, save_embedding_layers=False)
    assert_identical(read_weights(folder), wanted)
    return model


@pytest.mark.parametrize("ranks", [2, 3])
@pytest.mark.parametrize(
    ("kind", "base", "keys"),
    [
        ("fsdp1", "llama", ["model"]),
        ("fsdp2", "gpt2", ["app", "model"]),
        ("columns", "mixtral", ["model"]),
        ("zero1", "gpt2", []),
        ("zero2", "gpt2", []),
        ("zero3", "gpt2", []),
    ],
)
def test_equals_the_librarys_own_converter(made, tmp_path, kind, base, keys, ranks):
    checkpoint = made / f"{kind}-{ranks}"
    before = snapshot(checkpoint)
    riata("gather", checkpoint=checkpoint, model=made / base, output=tmp_path / "out")

    expected = converted(made, checkpoint.name, *keys)
    written = read_weights(tmp_path / "out")
    assert_identical(written, without_tied_head(expected) if base == "gpt2" else expected)
    assert snapshot(checkpoint) == before
    for name in ("tokenizer.json", "tokenizer_config.json", "generation_config.json"):
        assert (tmp_path / "out" / name).read_bytes() == (made / base / name).read_bytes()
    if not kind.startswith("zero"):  # Those have tensors of their own making.
        loaded = load_whole(tmp_path / "out").state_dict()
        assert_identical({name: loaded[name] for name in expected}, expected)


def test_deepspeed_in_bf16_gives_the_fp32_masters(made, tmp_path):
    riata("gather", checkpoint=made / "zero2-bf16-2", output=tmp_path / "out")
    assert_identical(read_weights(tmp_path / "out"), converted(made, "zero2-bf16-2"))


def test_deepspeed_without_zero(made, tmp_path):
    riata("gather", checkpoint=made / "zero0-2", output=tmp_path / "out")
    file = made / "zero0-2/global_step1/mp_rank_00_model_states.pt"
    assert_identical(read_weights(tmp_path / "out"), torch.load(file, weights_only=False)["module"])


def test_frozen_weights_that_were_left_out_come_from_the_base(made, tmp_path):
    name = "zero2-unfrozen-2"
    result = riata("gather", checkpoint=made / name, model=made / "gpt2", output=tmp_path / "out")
    expected = read_weights(made / "gpt2") | without_tied_head(converted(made, name))
    assert_identical(read_weights(tmp_path / "out"), expected)
    assert "transformer.wpe.weight" in result.stderr


def test_a_named_step_beats_latest(made, tmp_path):
    first = made / "zero3-2/global_step0"
    riata("gather", checkpoint=first, model=made / "gpt2", output=tmp_path / "out")
    written, base = read_weights(tmp_path / "out"), read_weights(made / "gpt2")
    assert_identical({name: written[name] for name in base}, base)


def test_wrappers_go_and_the_user_picks_among_several_models(made, tmp_path):
    checkpoint, base = made / "wrapped-2", made / "llama"
    assert "fast, slow; name the model's with --state-key" in refused(checkpoint, tmp_path)
    riata("gather", checkpoint=checkpoint, model=base, state_key="slow", output=tmp_path / "out")
    slow = converted(made, "wrapped-2", "slow")
    expected = {
        name.removeprefix("_orig_mod.model.").replace("_checkpoint_wrapped_module.", ""): tensor
        for name, tensor in slow.items()
    }
    assert_identical(load_whole(tmp_path / "out").state_dict(), expected)


def test_three_ranks_write_a_split_model_in_bf16(made, tmp_path):
    out = tmp_path / "out"
    options = {"dtype": "bf16", "max_shard_size": "20KB", "model": made / "llama"}
    riata("gather", ranks=3, checkpoint=made / "fsdp1-3", output=out, **options)
    expected = {n: t.bfloat16() for n, t in converted(made, "fsdp1-3", "model").items()}
    assert_identical(load_whole(out).state_dict(), expected)
    index = json.loads((out / "model.safetensors.index.json").read_text())
    assert index["metadata"]["total_size"] == sum(tensor.nbytes for tensor in expected.values())
    files = set(index["weight_map"].values())
    assert len(files) > 3
    for file in files:
        sizes = [
            expected[n].nbytes for n, held_in in index["weight_map"].items() if held_in == file
        ]
        assert len(sizes) == 1 or sum(sizes) <= 20_000


@pytest.mark.parametrize(
    ("checkpoint", "base", "alpha"),
    [
        ("lora-28", "llama", 12),
        ("lora-modules-2", "gpt2", 12),
        ("lora-only-2", "gpt2", None),
        (f"lora-only-2/{SHARDS}", "gpt2", None),
    ],
)
def test_lora_becomes_an_adapter_or_a_merged_model(made, tmp_path, checkpoint, base, alpha):
    logits = made / f"{checkpoint.split('/')[0]}.logits"
    options = {"checkpoint": made / checkpoint, "model": made / base, "lora_alpha": alpha}
    result = riata("gather", output=tmp_path / "adapter", **options)
    assert "warning" not in result.stderr
    assert_logits(load_adapter(made / base, tmp_path / "adapter"), logits)
    config = json.loads((tmp_path / "adapter/adapter_config.json").read_text())
    assert config["base_model_name_or_path"] == str(made / base)
    assert not (tmp_path / "adapter/config.json").exists()

    riata("gather", output=tmp_path / "merged", merge=True, **options)
    assert_logits(load_whole(tmp_path / "merged"), logits)
    again = {"checkpoint": tmp_path / "adapter", "model": made / base, "merge": True}
    riata("gather", output=tmp_path / "from-adapter", **again)
    assert_logits(load_whole(tmp_path / "from-adapter"), logits)


def test_merging_into_a_base_with_the_hubs_bare_names(made, tmp_path):
    base = copy_of(made, "gpt2", tmp_path)
    bare = {name.removeprefix("transformer."): t for name, t in read_weights(base).items()}
    save_file(bare | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}, base / "model.safetensors")
    riata("gather", checkpoint=made / "lora-only-2", model=base, merge=True, output=tmp_path / "m")
    assert_logits(load_whole(tmp_path / "m"), made / "lora-only-2.logits")


def test_an_adapter_after_zero_3_is_whole(made, tmp_path):
    checkpoint, base = made / "zero3-lora-2", made / "llama"
    riata("gather", checkpoint=checkpoint, model=base, lora_alpha=12, output=tmp_path / "out")
    expected = {n.replace(".default", ""): t for n, t in converted(made, "zero3-lora-2").items()}
    assert_identical(read_weights(tmp_path / "out"), expected)
    config = load_adapter(base, tmp_path / "out").peft_config["default"]
    assert (config.r, config.target_modules) == (4, {"q_proj", "v_proj"})


def test_alpha_is_never_guessed_or_overruled(made, tmp_path):
    assert "--lora-alpha" in refused(made / "lora-28", tmp_path, model=made / "llama")
    assert "says 12" in refused(made / "lora-only-2", tmp_path, lora_alpha=16)
    assert "--model" in refused(made / "lora-only-2", tmp_path, merge=True)


def test_the_wrong_base_model_is_noticed(made, tmp_path):
    assert "check --model" in refused(
        made / "lora-only-2", tmp_path, model=made / "llama", merge=True
    )
    other = load_whole(made / "llama")
    other.model.norm.weight.data += 0.5
    other.save_pretrained(tmp_path / "other")
    options = {"model": tmp_path / "other", "lora_alpha": 12, "output": tmp_path / "adapter"}
    assert "model.norm.weight" in riata("gather", checkpoint=made / "lora-28", **options).stderr


def spread_over(folders, checkpoint, ranks_each):
    """Gives each folder its own ranks' files, and the first one the metadata too."""
    for node, folder in enumerate(folders):
        (folder / SHARDS).mkdir(parents=True)
        for rank in range(node * ranks_each, (node + 1) * ranks_each):
            shutil.copy(checkpoint / SHARDS / f"__{rank}_0.distcp", folder / SHARDS)
    shutil.copy(checkpoint / SHARDS / ".metadata", folders[0] / SHARDS)
    return folders


def test_folders_copied_from_the_nodes(made, tmp_path):
    folders = spread_over([tmp_path / f"node {n}" for n in range(3)], made / "fsdp1-3", 1)
    riata("gather", checkpoint=folders[::-1], output=tmp_path / "whole")
    assert_identical(read_weights(tmp_path / "whole"), converted(made, "fsdp1-3", "model"))

    assert f"lacks {SHARDS}/__1_0.distcp, {SHARDS}/__2_0.distcp" in refused(folders[0], tmp_path)
    assert f"no {SHARDS}/.metadata" in refused(folders[1:], tmp_path)
    assert "isn't a folder" in refused([*folders, tmp_path / "typo"], tmp_path)
    assert "all of them if they are copies" in refused(tmp_path / "whole/..", tmp_path)


def test_two_different_checkpoints_are_not_mixed(made, tmp_path):
    steps = [made / "zero2-2/global_step0", made / "zero2-2/global_step1"]
    assert "only the folders of one checkpoint" in refused(steps, tmp_path)


@pytest.mark.parametrize("stage", [2, 3])
def test_deepspeed_names_its_missing_files(made, tmp_path, stage):
    copy = copy_of(made, f"zero{stage}-3", tmp_path)
    names = [f"global_step1/zero_pp_rank_{rank}_mp_rank_00_optim_states.pt" for rank in (0, 2)]
    for name in names:
        (copy / name).unlink()
    assert f"lacks {', '.join(names)}" in refused(copy, tmp_path, ranks=2)


@pytest.mark.parametrize(
    ("name", "file"),
    [
        ("zero1-2", "mp_rank_01_model_states.pt"),
        ("pipeline0-4", "layer_03-model_01-model_states.pt"),
    ],
)
def test_tensor_parallelism_is_refused_by_name(made, tmp_path, name, file):
    step = copy_of(made, name, tmp_path) / "global_step1"
    shutil.copy(step / "mp_rank_00_model_states.pt", step / file)
    assert "tensor parallelism" in refused(step, tmp_path)


@pytest.mark.parametrize("name", ["experts0-4", "experts1-4", "pipeline0-4", "pipeline1-4"])
def test_experts_and_pipelines_gather_to_what_the_ranks_held(made, tmp_path, name):
    """The files are dealt out to two folders, as if to two nodes."""
    folders = [tmp_path / "a", tmp_path / "b"]
    for i, file in enumerate(sorted((made / name / "global_step1").iterdir())):
        folders[i % 2].mkdir(exist_ok=True)
        shutil.copy(file, folders[i % 2])
    riata("gather", checkpoint=folders, output=tmp_path / "out", ranks=2)
    assert_identical(read_weights(tmp_path / "out"), converted(made, name))


@pytest.mark.parametrize(
    ("name", "file", "message"),
    [
        ("experts1-4", "layer_1_expert_3_*", "lacks"),
        ("experts1-4", "*zero_pp_rank_2_*", "lacks"),
        ("pipeline0-4", "mp_rank_01_*", "lacks"),
        ("pipeline1-4", "layer_03*", "matches no saved weight"),
    ],
)
def test_a_missing_file_of_those_is_noticed(made, tmp_path, name, file, message):
    step = copy_of(made, name, tmp_path) / "global_step1"
    next(step.glob(file)).unlink()
    assert message in refused(step, tmp_path)


def test_rules_give_a_pipelines_layers_the_models_names(made, tmp_path):
    held = converted(made, "pipeline1-4")
    names = {"0.weight": "embed.weight", "4.weight": "norm.weight"}
    names |= {f"{n}.{end}": f"blocks.{n - 1}.{end}" for n in (1, 3) for end in ("weight", "bias")}
    expected = {new: held[old] for old, new in names.items()}
    base, rules = tmp_path / "base", tmp_path / "rules.txt"
    base.mkdir()
    save_file({name: 0 * value for name, value in expected.items()}, base / "model.safetensors")
    checkpoint = made / "pipeline1-4"
    assert "0.weight, 1.bias, 1.weight" in refused(checkpoint, tmp_path, model=base)
    for text, message in {
        "0.weight embed.weight": "line 1: write a rule as OLD -> NEW",
        "\n{n}.* -> blocks.{m}.*": "line 2: {m} isn't on the left",
        "9.* -> x.*": "no tensor is left that 9.* matches",
        "{n}.* -> *": "name two tensors",
    }.items():
        rules.write_text(text)
        assert message in refused(checkpoint, tmp_path, model=base, rename=rules)
    text = (
        "\ufeff# ends\r\n0.* -> embed.*\r\n4.bias ->\r\n4.*->norm.*\r\n\r\n{n}.* -> blocks.{n-1}.*"
    )
    rules.write_text(text)
    riata("gather", checkpoint=checkpoint, model=base, rename=rules, output=tmp_path / "out")
    assert_identical(read_weights(tmp_path / "out"), expected)


@pytest.mark.parametrize(
    ("name", "file", "keys"),
    [
        ("fsdp1-2", f"{SHARDS}/__1_0.distcp", ["model"]),
        ("zero2-2", "global_step1/zero_pp_rank_1_mp_rank_00_optim_states.pt", []),
    ],
)
def test_damage_is_found_and_named(made, tmp_path, name, file, keys):
    copy = copy_of(made, name, tmp_path)
    assert "every checksum passes" in riata("gather", checkpoint=copy, verify=True).output
    content = (copy / file).read_bytes()
    ends = (tensor.flatten()[-4:] for tensor in converted(made, name, *keys).values())
    places = (content.find(raw_bytes(end)) for end in ends if end.is_floating_point())
    flip_byte(copy / file, max(places))
    assert f"{file} is damaged" in refused(copy, tmp_path, verify=True)
    assert f"{file} is damaged" in refused(copy, tmp_path, ranks=2)
    (copy / file).write_bytes(content[:-100])
    assert file in refused(copy, tmp_path)


@pytest.mark.parametrize("prefix", ["../elsewhere/", "{}/elsewhere/"])
def test_file_names_cannot_point_outside_the_checkpoint(made, tmp_path, prefix):
    copy = copy_of(made, "fsdp2-2", tmp_path)
    shutil.copytree(copy, tmp_path / "elsewhere")
    metadata = pickle.loads((copy / ".metadata").read_bytes())
    for place in metadata.storage_data.values():
        place.relative_path = prefix.format(tmp_path) + place.relative_path
    (copy / ".metadata").write_bytes(pickle.dumps(metadata))
    assert "lacks" in refused(copy, tmp_path)


def test_overlapping_chunks_are_refused(made, tmp_path):
    shards = copy_of(made, "columns-2", tmp_path) / SHARDS
    metadata = pickle.loads((shards / ".metadata").read_bytes())
    index = next(index for index in metadata.storage_data if list(index.offset) == [0, 24])
    object.__setattr__(index, "offset", torch.Size([0, 23]))
    (shards / ".metadata").write_bytes(pickle.dumps(metadata))
    assert "overlap" in refused(shards, tmp_path)


def test_a_rerun_does_nothing_and_another_checkpoint_needs_consent(made, tmp_path):
    options = {"model": made / "gpt2", "output": tmp_path / "out"}
    riata("gather", checkpoint=made / "zero2-2", **options)
    before = snapshot(tmp_path)
    assert "nothing to do" in riata("gather", checkpoint=made / "zero2-2", **options).output
    other = riata("gather", checkpoint=made / "zero2-2/global_step0", expect=2, **options)
    assert "another checkpoint" in other.stderr
    assert snapshot(tmp_path) == before


def test_28_shards_on_the_own_disks_of_7_nodes(made, tmp_path, cluster):
    name = tmp_path.name
    spread_over([cluster.disk(node) / name for node in range(1, 8)], made / "lora-28", 4)
    source = ("--checkpoint", cluster.node_local / name)
    job = (ROOT / "jobs/gather.sh", *source, "--model", made / "llama", "--lora-alpha", 12)

    listing = cluster.sbatch("-N7", ROOT / "jobs/gather.sh", *source, "--list").stdout
    rows = {
        row[1]: row[2:] for row in (line.split("\t") for line in listing.splitlines()) if row[1:]
    }
    assert rows[f"{SHARDS}/__27_0.distcp"][-1] == "n7"
    assert rows["base_model.model.lm_head.weight"] == [
        *("F32", "[331,48]", "28"),
        "n1,n2,n3,n4,n5,n6,n7",
    ]

    cluster.sbatch("-N7", *job, "--output", tmp_path / "adapter")
    assert_logits(load_adapter(made / "llama", tmp_path / "adapter"), made / "lora-28.logits")
    cluster.sbatch("-N7", *job, "--merge", "--max-shard-size", "30KB", "--output", tmp_path / "all")
    assert_logits(load_whole(tmp_path / "all"), made / "lora-28.logits")

    # On one node's own disk, that node alone can write.
    cluster.sbatch("-N7", *job, "--merge", "--output", cluster.node_local / f"{name}-out")
    assert_identical(read_weights(cluster.disk(1) / f"{name}-out"), read_weights(tmp_path / "all"))

    short = cluster.sbatch("-N6", *job, "--output", tmp_path / "none", expect=2).stdout
    assert short.count("__27_0.distcp") == 1
    assert not list(tmp_path.glob("none*"))


@pytest.mark.parametrize("name", ["safetensors-3", "writer-3"])
def test_shards_that_are_safetensors(made, tmp_path, name):
    riata("gather", checkpoint=made / name, model=made / "llama", output=tmp_path / "m", ranks=2)
    assert_identical(read_weights(tmp_path / "m"), converted(made, name))


@pytest.mark.parametrize(("lost", "message"), [(2, "shard-00002"), (3, "in the checkpoint but")])
def test_a_lost_shard_of_the_hugging_face_writer(made, tmp_path, lost, message):
    copy = copy_of(made, "writer-3", tmp_path)
    next(copy.glob(f"shard-{lost:05}-*")).unlink()
    assert message in refused(copy, tmp_path, model=made / "llama")


def test_a_state_dict_among_other_things(made, tmp_path):
    state = converted(made, "writer-3")
    halves = {name: tensor / 2 for name, tensor in state.items()}
    moments = {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": [{"lr": 0.1}]}
    file, base = tmp_path / "last.ckpt", {"model": made / "llama"}
    for number, saved in enumerate(
        [
            state | {"epoch": 3},
            {"model": state, "optimizer": moments, "step": 7, "rng": torch.ones(3)},
            {"app": {"net": state}},
            {"state_dict": state, "ema": halves},
        ]
    ):
        torch.save(saved, file)
        riata("gather", checkpoint=file, output=tmp_path / str(number), **base)
        assert_identical(read_weights(tmp_path / str(number)), state)
    torch.save({"fast": state, "slow": halves}, file)
    assert "fast, slow; name the model's with --state-key" in refused(file, tmp_path, **base)
    riata("gather", checkpoint=file, output=tmp_path / "slow", state_key="slow", **base)
    assert_identical(read_weights(tmp_path / "slow"), halves)


@pytest.mark.parametrize("name", ["model.pt", "model.safetensors", "model.gguf"])
def test_an_unknown_format_is_not_called_damaged(tmp_path, name):
    (tmp_path / name).write_bytes(b"GGUF\3\0\0\0" + bytes(99))
    message = refused(tmp_path / name, tmp_path).replace(str(tmp_path), "")
    assert "unknown" in message and "damaged" not in message


def test_an_archive_over_4_gib(tmp_path):
    """The optimiser's state is a hole in the file, which puts the weights past 32 bits."""
    weights = {"norm.weight": torch.arange(6.0)}
    with torch.serialization.skip_data():
        moments = {"big": torch.empty(2**32 + 64, dtype=torch.uint8)}
        torch.save({"optimizer": moments, "model": weights}, tmp_path / "large.pt")
    reader = torch._C.PyTorchFileReader(str(tmp_path / "large.pt"))
    offset = reader.get_record_offset("data/1")
    assert offset > 2**32
    with (tmp_path / "large.pt").open("r+b") as file:
        file.seek(offset)
        file.write(raw_bytes(weights["norm.weight"]))
    riata("gather", checkpoint=tmp_path / "large.pt", output=tmp_path / "out")
    assert_identical(read_weights(tmp_path / "out"), weights)

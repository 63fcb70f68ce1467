"""riata-gather on Riata's checkpoints and on plain weights, and what it does to its output."""

import json
import os
import shutil
import struct

import pytest
import torch
import xxhash
from safetensors.torch import save_file
from support import riata
from support.gathering import (
    assert_identical,
    flip_byte,
    load_whole,
    raw_bytes,
    read_weights,
    snapshot,
    write_checkpoint,
)


@pytest.fixture
def weights(tiny_gpt2):
    return read_weights(tiny_gpt2)


def refused(**options):
    result = riata("gather", expect=2, **options)
    assert result.stderr.count("error:") == 1
    return result.stderr


def fingerprint(tensors):
    """As docs/checkpoint-format.md defines it. Stored checkpoints depend on it."""
    types = {torch.float32: b"F32", torch.bfloat16: b"BF16", torch.bool: b"BOOL"}
    hasher = xxhash.xxh3_64()
    for name, tensor in sorted(tensors.items()):
        for text in (name.encode(), types[tensor.dtype]):
            hasher.update(struct.pack("<Q", len(text)) + text)
        hasher.update(struct.pack(f"<{tensor.ndim + 1}Q", tensor.ndim, *tensor.shape))
        count = min(tensor.numel(), 1024)
        last = tensor.numel() - count
        for first in (0, last // 2, last):
            hasher.update(raw_bytes(tensor.flatten()[first : first + count]))
    return hasher.hexdigest()


@pytest.mark.parametrize("ranks", [None, 3])
def test_the_newest_complete_checkpoint_becomes_the_model(tmp_path, tiny_gpt2, weights, ranks):
    doubled = {name: 2 * tensor for name, tensor in weights.items()}
    write_checkpoint(tmp_path, doubled, tiny_gpt2, step=9)
    write_checkpoint(tmp_path, weights, tiny_gpt2, step=10)
    (write_checkpoint(tmp_path, doubled, tiny_gpt2, step=11) / "manifest.json").unlink()
    riata("gather", run_dir=tmp_path, ranks=ranks)
    assert_identical(read_weights(tmp_path / "model"), weights)
    load_whole(tmp_path / "model")
    for file in tiny_gpt2.glob("*.json"):
        assert (tmp_path / "model" / file.name).read_bytes() == file.read_bytes()


def test_row_18_every_tensor_of_the_source_comes_back(tmp_path, tiny_gpt2, weights):
    """The source is in bf16, stores its tied head too, and has a mask that isn't trained."""
    trained = {name: tensor.bfloat16() for name, tensor in weights.items()}
    mask = {"transformer.h.0.attn.bias": torch.ones(1, 1, 40, 40, dtype=torch.bool).tril()}
    source = trained | mask | {"lm_head.weight": trained["transformer.wte.weight"].clone()}
    base = tmp_path / "base"
    base.mkdir()
    save_file(source, base / "model.safetensors")
    recorded = {"name": "team/base", "folder": str(base), "fingerprint": fingerprint(source)}
    write_checkpoint(
        tmp_path,
        trained,
        tiny_gpt2,
        base_model=recorded | {"passed_through": list(mask)},
        aliases={"lm_head.weight": "transformer.wte.weight"},
        export_dtypes=dict.fromkeys(trained, "BF16"),
    )
    riata("gather", run_dir=tmp_path)
    assert_identical(read_weights(tmp_path / "model"), source)

    moved = base.rename(tmp_path / "moved")
    assert "nothing to do" in riata("gather", run_dir=tmp_path).output
    options = {"run_dir": tmp_path, "output": tmp_path / "again"}
    assert "give --model" in refused(**options)
    assert "other weights" in refused(model=tiny_gpt2, **options)
    riata("gather", model=moved, **options)
    assert_identical(read_weights(tmp_path / "again"), source)


def test_row_20_the_optimisers_state_is_not_read(tmp_path, tiny_gpt2, weights):
    folder = write_checkpoint(tmp_path, weights, tiny_gpt2)
    for name, tensor in json.loads((folder / "manifest.json").read_text())["tensors"].items():
        if name.startswith("adam_m/"):
            flip_byte(folder / tensor["pieces"][1][0], tensor["pieces"][1][1])
    riata("gather", run_dir=tmp_path)
    assert_identical(read_weights(tmp_path / "model"), weights)
    assert "adam_m/" in refused(run_dir=tmp_path, verify=True)


def test_an_unfinished_run_is_gathered_only_by_naming_the_step(tmp_path, tiny_gpt2, weights):
    assert "no complete checkpoint" in refused(run_dir=tmp_path)
    folder = write_checkpoint(tmp_path, weights, tiny_gpt2, finished=False)
    assert f"--checkpoint {folder}" in refused(run_dir=tmp_path)
    assert "hasn't finished" in refused(checkpoint=tmp_path, output=tmp_path / "model")
    assert not (tmp_path / "model").exists()
    riata("gather", checkpoint=f"{folder}/", run_dir=tmp_path)
    assert_identical(read_weights(tmp_path / "model"), weights)


def test_reruns_replace_only_their_own_earlier_output(tmp_path, tiny_gpt2, weights):
    run_dir = tmp_path / "run"
    write_checkpoint(run_dir, weights, tiny_gpt2)
    riata("gather", run_dir=run_dir, max_shard_size="40KB")
    (run_dir / "model/README.md").write_text("a model card")
    run_dir = run_dir.rename(tmp_path / "renamed run")
    model, before = run_dir / "model", snapshot(run_dir)
    assert "nothing to do" in riata("gather", run_dir=run_dir, max_shard_size="40KB").output
    assert "dtype was auto and is now fp16" in refused(run_dir=run_dir, dtype="fp16")
    assert snapshot(run_dir) == before

    doubled = {name: 2 * tensor for name, tensor in weights.items()}
    write_checkpoint(run_dir, doubled, tiny_gpt2, step=20)
    riata("gather", run_dir=run_dir)
    assert_identical(read_weights(model), doubled)
    assert not (model / "model.safetensors.index.json").exists()
    assert (model / "README.md").read_text() == "a model card"

    os.truncate(model / "model.safetensors", 100)
    (run_dir / "model.partial-0123456789abcdef").mkdir()  # As a killed gather leaves it.
    riata("gather", run_dir=run_dir)
    assert_identical(read_weights(model), doubled)
    assert sorted(path.name for path in run_dir.iterdir()) == ["checkpoints", "model"]
    earlier = run_dir / "checkpoints/step-10"
    assert "another checkpoint" in refused(run_dir=run_dir, checkpoint=earlier)


def test_someone_elses_folder_needs_overwrite(tmp_path, tiny_gpt2, weights):
    doubled = {name: 2 * tensor for name, tensor in weights.items()}
    write_checkpoint(tmp_path, doubled, tiny_gpt2)
    theirs = shutil.copytree(tiny_gpt2, tmp_path / "theirs")
    (theirs / "notes.txt").write_text("mine")
    before = snapshot(tmp_path)
    assert "--overwrite" in refused(run_dir=tmp_path, output=theirs)
    assert "is a file" in refused(run_dir=tmp_path, output=theirs / "notes.txt", overwrite=True)
    assert "is an input" in refused(run_dir=tmp_path, output=tmp_path, overwrite=True)
    assert "is an input" in refused(
        checkpoint=tiny_gpt2, model=theirs, output=theirs, overwrite=True
    )
    assert snapshot(tmp_path) == before
    riata("gather", run_dir=tmp_path, output=theirs, overwrite=True)
    assert_identical(read_weights(theirs), doubled)
    assert (theirs / "notes.txt").read_text() == "mine"


def damage_a_weight(folder):
    tensors = json.loads((folder / "manifest.json").read_text())["tensors"]
    file, offset, *_ = tensors["weights/transformer.wte.weight"]["pieces"][1]
    flip_byte(folder / file, offset + 5)


def change_the_step(folder):
    manifest = folder / "manifest.json"
    manifest.write_text(manifest.read_text().replace('"step": 20', '"step": 21'))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (damage_a_weight, "rank-00001.safetensors is damaged"),
        (change_the_step, "manifest.json: it fails its checksum"),
        (lambda folder: flip_byte(folder / "tokenizer.json", 50), "tokenizer.json fails"),
        (
            lambda folder: (folder / "rank-00002.safetensors").unlink(),
            "00002.safetensors is missing",
        ),
        (lambda folder: os.truncate(folder / "rank-00000.safetensors", 999), "has 999 bytes"),
    ],
)
def test_damage_is_named_and_the_earlier_model_stays(tmp_path, tiny_gpt2, weights, damage, message):
    write_checkpoint(tmp_path, weights, tiny_gpt2)
    riata("gather", run_dir=tmp_path)
    damage(write_checkpoint(tmp_path, weights, tiny_gpt2, step=20))
    before = snapshot(tmp_path)
    assert message in refused(run_dir=tmp_path, max_shard_size="20KB", ranks=3)
    assert snapshot(tmp_path) == before


def test_a_second_copy_stands_in_for_a_damaged_piece(tmp_path, tiny_gpt2, weights):
    folder = write_checkpoint(tmp_path, weights, tiny_gpt2)
    spare = shutil.copytree(folder, tmp_path / "spare")
    damage_a_weight(folder)
    os.truncate(folder / "rank-00002.safetensors", 999)
    riata("gather", checkpoint=[folder, spare], output=tmp_path / "out")
    assert_identical(read_weights(tmp_path / "out"), weights)


def test_a_later_version_is_refused(tmp_path, tiny_gpt2, weights):
    write_checkpoint(tmp_path, weights, tiny_gpt2, version=2)
    assert "from a later Riata" in refused(run_dir=tmp_path)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_conversion_rounds_as_pytorch_does(tmp_path, dtype):
    """Every 16-bit value, every tie between two of them and its neighbours, and random bits."""
    torch.manual_seed(0)
    patterns = torch.arange(-(2**15), 2**15, dtype=torch.int32).to(torch.int16)
    tensors = {str(kind): patterns.clone().view(kind) for kind in (torch.float16, torch.bfloat16)}
    for name, values in list(tensors.items()):
        ties = ((values[1:].double() + values[:-1].double()) / 2).float().view(torch.int32)
        tensors[f"ties {name}"] = torch.cat([ties - 1, ties, ties + 1]).view(torch.float32)
    tensors["random"] = torch.randint(-(2**31), 2**31, (300_000,)).int().view(torch.float32)
    tensors["double"] = torch.randn(1000, dtype=torch.float64)
    save_file(tensors | {"whole": patterns}, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text('{"dtype": "x", "limit": [0, Infinity], "s": "\\"NaN"}')

    out = tmp_path / "out"
    result = riata("gather", checkpoint=tmp_path, dtype=dtype, output=out)
    written = read_weights(out)
    assert torch.equal(written.pop("whole"), patterns)
    for name, tensor in tensors.items():
        assert torch.equal(written[name].isnan(), tensor.isnan())
        numbers = ~tensor.isnan()
        assert_identical(
            {name: written[name][numbers]}, {name: tensor[numbers].to(getattr(torch, dtype))}
        )
    assert ("into infinity" in result.stderr) == (dtype == "float16")
    config = json.loads((out / "config.json").read_text())
    assert config == {"dtype": dtype, "limit": [0, float("inf")], "s": '"NaN'}


def odd_tensors():
    torch.manual_seed(0)
    storage = torch.randn(1500, 1600)
    marked = torch.randn(3)
    marked.note = "an attribute"
    return {
        "transposed": storage.T,
        "columns": storage[7:, 3:900:2],
        "permuted": torch.randn(5, 6, 7).half().permute(2, 0, 1),
        "expanded": torch.arange(9).expand(4, 9),
        "parameter": torch.nn.Parameter(torch.randn(2, 3).bfloat16()),
        "marked": marked,
        "scalar": torch.tensor(1.5, dtype=torch.float64),
        "empty": torch.empty(0, 4),
        "flags": torch.tensor([True, False, True]),
    }


@pytest.mark.parametrize(
    "how", [{}, {"pickle_protocol": 5}, {"_use_new_zipfile_serialization": False}], ids=str
)
def test_pytorch_model_bin_with_any_strides(tmp_path, how):
    tensors = odd_tensors()
    if not how:
        tensors["eight_bits"] = torch.randn(9).to(torch.float8_e4m3fn)
    torch.save(tensors, tmp_path / "pytorch_model.bin", **how)
    riata("gather", checkpoint=tmp_path / "pytorch_model.bin", output=tmp_path / "out")
    assert_identical(read_weights(tmp_path / "out"), tensors)


def test_sharded_pytorch_model_bin(tmp_path, tiny_gpt2, weights):
    folder = shutil.copytree(tiny_gpt2, tmp_path / "bin", ignore=shutil.ignore_patterns("model.*"))
    files = {name: f"pytorch_model-0000{i % 2 + 1}-of-00002.bin" for i, name in enumerate(weights)}
    for file in set(files.values()):
        torch.save({name: weights[name] for name in weights if files[name] == file}, folder / file)
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": files}))
    riata("gather", checkpoint=folder, output=tmp_path / "out")
    assert_identical(read_weights(tmp_path / "out"), weights)
    load_whole(tmp_path / "out")
    (folder / "pytorch_model-00002-of-00002.bin").unlink()
    assert "lacks pytorch_model-00002" in refused(checkpoint=folder, output=tmp_path / "other")


def test_a_pickle_calls_nothing(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "called"),)

    torch.save({"weight": MakesAFolder()}, tmp_path / "pytorch_model.bin")
    assert "'mkdir' stands where" in refused(checkpoint=tmp_path, output=tmp_path / "out")
    assert not (tmp_path / "called").exists()


@pytest.mark.parametrize("name", ["model.safetensors", "pytorch_model.bin"])
def test_a_clone_without_git_lfs_is_explained(tmp_path, name):
    (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\noid sha256:00\n")
    assert "git lfs pull" in refused(checkpoint=tmp_path, output=tmp_path / "out")


def test_a_head_that_came_apart_from_its_embedding_is_kept(tmp_path, tiny_gpt2, weights):
    """It is also from a model with added tokens, and the base has the hub's bare names."""
    base = shutil.copytree(tiny_gpt2, tmp_path / "base")
    bare = {name.removeprefix("transformer."): tensor for name, tensor in weights.items()}
    save_file(bare | {"h.0.attn.bias": torch.ones(1, 1, 4, 4)}, base / "model.safetensors")
    state = weights | {
        name: torch.randn(340, 32) for name in ("transformer.wte.weight", "lm_head.weight")
    }
    torch.save({f"module.{name}": tensor for name, tensor in state.items()}, tmp_path / "ddp.pt")
    result = riata("gather", checkpoint=tmp_path / "ddp.pt", model=base, output=tmp_path / "out")
    assert "come apart" in result.stderr
    assert "340 tokens" in result.stderr
    assert_identical(load_whole(tmp_path / "out").state_dict(), state)

"""What the tests of riata-gather share."""

import hashlib
import json
import struct


def read_weights(folder):
    """Every tensor in the folder's safetensors files."""
    from safetensors.torch import load_file

    files = sorted(folder.glob("*.safetensors"))
    return {name: tensor for file in files for name, tensor in load_file(file).items()}


def raw_bytes(tensor):
    import torch

    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()


def assert_identical(actual, expected):
    """The same names, types, shapes and bits."""
    assert sorted(actual) == sorted(expected)
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert raw_bytes(actual[name]) == raw_bytes(tensor), name


def load_whole(folder):
    """The model in `folder`, which must have no missing, unexpected or misshapen tensor."""
    from transformers import AutoModelForCausalLM

    model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def snapshot(folder):
    """Every file's hash and time, to show that nothing but the list of jobs has changed."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.name != "jobs.tsv")
    return {f: (hashlib.sha256(f.read_bytes()).digest(), f.stat().st_mtime_ns) for f in files}


def flip_byte(path, offset):
    content = bytearray(path.read_bytes())
    content[offset] ^= 1
    path.write_bytes(content)


def write_checkpoint(run_dir, weights, model, step=10, ranks=3, **fields):
    """Writes a Riata checkpoint from docs/checkpoint-format.md alone. Returns its folder.

    Each weight has an Adam moment. `model` gives the config and tokenizer, and `fields` override
    the manifest's.
    """
    import xxhash
    from safetensors.torch import save

    folder = run_dir / "checkpoints" / f"step-{step}"
    folder.mkdir(parents=True)
    state = {f"weights/{name}": tensor.float() for name, tensor in weights.items()}
    state |= {f"adam_m/{name}": tensor.float() + 1 for name, tensor in weights.items()}
    tensors = {n: {"dtype": "F32", "shape": list(t.shape), "pieces": []} for n, t in state.items()}
    files = {}
    for rank in range(ranks):
        starts = {name: tensor.numel() * rank // ranks for name, tensor in state.items()}
        parts = {
            n: t.flatten()[starts[n] : t.numel() * (rank + 1) // ranks] for n, t in state.items()
        }
        content = save({f"{name}@{starts[name]}": part.clone() for name, part in parts.items()})
        (length,) = struct.unpack_from("<Q", content)
        header = json.loads(content[8 : 8 + length])
        file = f"rank-{rank:05}.safetensors"
        for name, part in parts.items():
            offset = 8 + length + header[f"{name}@{starts[name]}"]["data_offsets"][0]
            checksum = xxhash.xxh3_64_hexdigest(raw_bytes(part))
            tensors[name]["pieces"].append([file, offset, starts[name], len(part), checksum])
        (folder / file).write_bytes(content)
        files[file] = {"size": len(content)}
    for path in model.glob("*.json"):
        content = path.read_bytes()
        (folder / path.name).write_bytes(content)
        files[path.name] = {"size": len(content), "xxh3": xxhash.xxh3_64_hexdigest(content)}

    manifest = {"format": "riata-checkpoint", "version": 1, "step": step, "finished": True}
    manifest |= {"state": {}, "base_model": None, "aliases": {}, "export_dtypes": {}}
    body = json.dumps(manifest | {"files": files, "tensors": tensors} | fields)[1:]
    first_line = f'{{"checksum": "{xxhash.xxh3_64_hexdigest(body.encode())}",\n'
    (folder / "manifest.json").write_text(first_line + body)
    return folder

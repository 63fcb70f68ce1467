"""What a release has stored must still open. Nothing in released/ may ever be written again.

Each folder there holds a recipe with its inputs, and what that release made of them on two ranks at
ZeRO stage 3: the dataset, the checkpoint of step 3, the weights gathered from it, and the metrics
of all eight steps. 0.1.0-splits trained on a whole folder that is now split, and dataset-2 has
version 2 of data.h5, and run.json. In changed-tokenizer, a tokenizer with a template of its own cut
the padding off the embeddings. dataset-3 has version 3: a mixture of preferences, with their
reference.
"""

import shutil

import pytest
from support import ROOT, riata
from support.runs import column

RELEASES = ROOT / "tests/released"


@pytest.fixture(params=sorted(folder.name for folder in RELEASES.iterdir()))
def stored(request):
    return RELEASES / request.param


@pytest.fixture
def copy(stored, tmp_path):
    return shutil.copytree(stored, tmp_path / "copy")


@pytest.mark.parametrize("layout", [{"ranks": 2}, {"ranks": 3, "zero": 1}], ids=["same", "other"])
def test_a_stored_run_carries_on_to_the_losses_of_its_release(stored, copy, layout):
    riata("preprocess", copy / "recipe.toml")
    assert (copy / "run/data.h5").read_bytes() == (stored / "run/data.h5").read_bytes()
    assert "resuming from step 3," in riata("train", copy / "recipe.toml", **layout).output
    for key in ("step", "tokens", "learning_rate", "loss", "grad_norm", "eval_loss"):
        assert column(copy / "run", key) == pytest.approx(column(stored / "run", key), rel=1e-5)


def test_a_stored_checkpoint_gathers_to_the_weights_of_its_release(stored, copy):
    from safetensors.numpy import load_file

    riata("gather", copy / "recipe.toml", checkpoint=copy / "run/checkpoints/step-3")
    gathered = load_file(copy / "run/model/model.safetensors")
    expected = load_file(stored / "gathered-step-3.safetensors")
    assert gathered.keys() == expected.keys()
    for name, weights in expected.items():
        assert gathered[name].tolist() == weights.tolist(), name


def test_a_stored_run_has_a_report(copy):
    riata("report", copy / "recipe.toml")
    assert f"{column(copy / 'run', 'loss')[-1]:.4f}" in (copy / "run/report.html").read_text()


def test_a_stored_run_that_trains_on_a_test_split_is_told(tmp_path):
    copy = shutil.copytree(RELEASES / "0.1.0-splits", tmp_path / "copy")
    assert "test.txt is named like a held-out" in riata("preprocess", copy / "recipe.toml").stderr

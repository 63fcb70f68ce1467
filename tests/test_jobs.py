"""Whole jobs with the real steps: the demo, a checkout under Slurm, and an installation."""

import math
import os
import re
import shutil

import pytest
from support import ROOT, read_metrics, run
from support.gathering import load_whole, snapshot
from support.sites import LMOD

# A login shell that knows nothing of Riata or its environment.
CLEAN_SHELL = {"PATH": "/usr/local/bin:/usr/bin:/usr/sbin:/bin", "RIATA_ROOT": None}


def load_with_tokenizer(folder):
    from transformers import AutoTokenizer

    return load_whole(folder), AutoTokenizer.from_pretrained(folder)


def test_the_demo_learns_offline(tmp_path):
    run(ROOT / "jobs/finetune.sh", env={"RIATA_CACHE": tmp_path, "RIATA_HF": "false"})
    model, tokenizer = load_with_tokenizer(tmp_path / "runs/demo/model")
    assert len(tokenizer) == model.config.vocab_size
    first, *_, last = (
        line["eval_loss"] for line in read_metrics(tmp_path / "runs/demo", "eval_loss")
    )
    assert first == pytest.approx(math.log(len(tokenizer)), abs=0.1)
    assert last < first - 0.5


def test_sbatch_on_two_nodes(cluster, tiny_gpt2, text_file, tmp_path):
    import torch

    held_out = tmp_path / "held out.txt"
    lines = text_file.read_text().splitlines()[:7]
    held_out.write_text("\n".join(lines))
    run_dir = tmp_path / "a run"
    job = [
        *("-N2", ROOT / "jobs/finetune.sh", "--model", tiny_gpt2, "--run-dir", run_dir.name),
        *("--train-file", text_file, "--eval-file", held_out.name),
        *("--batch-size", 5, "--max-steps", 10, "--zero", 3, "--learning-rate"),
    ]
    cluster.sbatch(*job, 3e-3, env=CLEAN_SHELL, cwd=tmp_path)

    model, tokenizer = load_with_tokenizer(run_dir / "model")
    total = count = 0
    for line in lines:
        ids = torch.tensor([[*tokenizer.encode(line), tokenizer.eos_token_id]])
        total += model(ids, labels=ids).loss.item() * (ids.numel() - 1)
        count += ids.numel() - 1
    first, *_, last = (line["eval_loss"] for line in read_metrics(run_dir, "eval_loss"))
    assert last < first
    assert last == pytest.approx(total / count, rel=1e-5)
    assert [line["step"] for line in read_metrics(run_dir)] == list(range(1, 11))

    (run_dir / "report.html").unlink()
    before = snapshot(run_dir)
    cluster.sbatch(*job, 3e-3, cwd=tmp_path)
    (run_dir / "report.html").unlink()
    refusal = cluster.sbatch(*job, 1e-3, cwd=tmp_path, expect=2).output
    assert refusal.count("learning_rate was 0.003 and is now 0.001") == 1
    assert snapshot(run_dir) == before


def test_tasks_that_mpi_does_not_join_are_refused(cluster, tiny_gpt2, text_file, tmp_path):
    """Without PMIx, srun starts each task as a world of its own, and each would work alone."""
    flags = ["--model", tiny_gpt2, "--train-file", text_file, "--run-dir", tmp_path / "run"]
    result = cluster.run("srun", "-N2", "--mpi=none", "riata-train", *flags, expect=2)
    assert result.output.count("Slurm started 2 tasks, but MPI sees only 1") == 1
    assert not (tmp_path / "run").exists()


def test_another_mpis_launcher_is_refused(tmp_path):
    """Intel MPI's and MPICH's launchers describe the job in these variables."""
    result = run("riata-gather", env={"PMI_SIZE": 4, "PMI_RANK": 0}, cwd=tmp_path, expect=2)
    assert "started 4 tasks, but MPI sees only 1" in result.stderr


@pytest.mark.parametrize("language", ["lua", "tcl"])
def test_a_moved_installation_loads_as_a_module(installation, tmp_path, language):
    # Lmod can't read a Tcl file whose path has a space.
    root = tmp_path / ("other apps" if language == "lua" else "apps")
    shutil.copytree(installation, root, symlinks=True, copy_function=os.link)
    if language == "tcl":
        next(root.glob("share/modulefiles/riata/*.lua")).unlink()

    script = f'source {LMOD}; module use "$1"; module load riata; type -P riata-fetch; "${{@:2}}"'
    shell = ("bash", "-ec", script, "bash", root / "share/modulefiles")
    loaded = run(*shell, "printenv", "RIATA_ROOT", "TACC_RIATA_DIR", env=CLEAN_SHELL).stdout
    assert loaded.splitlines() == [str(root / "bin/riata-fetch"), str(root), str(root)]
    assert "--chain" in run(*shell, "riata-submit", "--help", env=CLEAN_SHELL).stdout
    described = run(*shell, "module", "help", "riata", env=CLEAN_SHELL).output
    assert "sbatch -N 2 $RIATA_ROOT/jobs/finetune.sh" in described


def test_a_moved_installation_runs(cluster, installation, tmp_path):
    # Not even the module is needed: Slurm knows which script was submitted.
    recipe = installation / "jobs/recipes/demo.toml"
    job = ("-N2", installation / "jobs/finetune.sh", recipe, "--max-steps", 2, "--run-dir", "run")
    cluster.sbatch(*job, env=CLEAN_SHELL, cwd=tmp_path)
    load_with_tokenizer(tmp_path / "run/model")


def test_the_check_reports_each_node_and_leaves_nothing(cluster, tmp_path):
    flags = ("--run-dir", tmp_path / "run", "--local-dir", cluster.node_local)
    output = cluster.sbatch("-w", "n3,n4", "-n3", ROOT / "jobs/check.sh", *flags).output
    assert "3 rank(s) on 2 node(s)" in output
    assert sorted(re.findall(r"n[34]: (\d) rank\(s\).* driver", output)) == ["1", "2"]
    assert len(re.findall(r"MiB: [\d.]+ ms, [\d.]+ GB/s", output)) == 3
    assert len(re.findall(r"n[34]: writes \d+ MB/s, .* free", output)) == 4
    assert not [*tmp_path.iterdir(), *cluster.disk(3).glob(".riata-check*")]

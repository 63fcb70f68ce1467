"""Whatever was done in a run folder, a command gives a fresh folder's outputs or is refused."""

import functools
import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest
from support import ROOT, environment, make_tiny_gpt2, riata, run, sample_lines
from support.faults import Training, wait_until
from support.gathering import flip_byte, snapshot
from support.launch import flags_of, program
from support.preprocessing import read_attribute, write
from support.runs import column

FINETUNE = ROOT / "jobs/finetune.sh"
# With a constant rate, a run that grows equals one that was always so long.
USUAL = {"batch_size": 4, "max_steps": 2, "lr_scheduler": "constant", "learning_rate": 1e-2}
USUAL |= {"eval_fraction": 0.2, "max_new_tokens": 3, "save_steps": 1, "device": "cpu"}
CHANGES = {
    "learning_rate": [1e-2, 2e-2],
    "max_steps": [2, 3, 4],
    "max_length": [None, 24],
    "eval_fraction": [0.2, 0],
    "dtype": [None, "bf16"],
    "max_new_tokens": [3, 5],
    "lora_r": [None, 2],
}
DAMAGED = ["data.h5", "model/model.safetensors", "model/config.json", "eval.json"]
DAMAGED += ["predictions.jsonl", "checkpoints/step-2/rank-00000.safetensors", "run.json"]
DELETED = [*DAMAGED, "checkpoints", "checkpoints", "model", "report.html"]
# More of them: RIATA_SEQUENCES=100 pytest tests/test_provenance.py
SEQUENCES = int(os.environ.get("RIATA_SEQUENCES", "3"))


def pairs(seed):
    return [{"prompt": line, "completion": " Yes."} for line in sample_lines(20, seed, max_words=9)]


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    """One rank needs no launcher, which saves most of a job's time."""
    script = '[[ $1 == --version ]] || exec "${@:5}"'
    launcher = program(tmp_path_factory.mktemp("bin"), "mpirun", script)
    return {"RIATA_RANKS": 1, "RIATA_MPIRUN": launcher, "OMPI_MCA_ess_singleton_isolated": 1}


@pytest.fixture
def job(tiny_gpt2, tmp_path, env):
    """Runs jobs/finetune.sh with the usual options, as far as no others are given."""
    data = {"model": tiny_gpt2, "train_file": write(tmp_path / "a.jsonl", pairs(0))}

    def with_options(expect=0, **options):
        options = USUAL | data | {"run_dir": tmp_path / "run"} | options
        return run(FINETUNE, *flags_of(options), env=env, expect=expect)

    return with_options


def outputs(folder):
    """All that a user takes from a run, without places, times and the checkpoint's identity."""
    files = [*folder.glob("model/*"), *folder.glob("predictions*")]
    found = {file.name: file.read_bytes() for file in files if file.name != "riata-gather.json"}
    for file in folder.glob("eval*.json"):
        scores = json.loads(file.read_text())
        found[file.name] = [scores[key] for key in ("loss", "rouge1", "settings", "test_set")]
    return found | {
        "dataset": read_attribute(folder / "data.h5", "fingerprint"),
        "run": json.loads((folder / "run.json").read_text()),
        "losses": column(folder, "loss"),
        "has a report": (folder / "report.html").exists(),
    }


class Play:
    """A user who changes their mind, on a machine that fails."""

    def __init__(self, seed, folder, models, env):
        self.random, self.folder, self.models, self.env = random.Random(seed), folder, models, env
        self.run_dir, self.options, self.story = folder / "run", dict(USUAL), []
        self.text = self.model = None
        self.put_text(0)
        self.put_model(0)

    def put_text(self, number):
        self.text = number
        write(self.folder / "train.jsonl", pairs(number))

    def put_model(self, number):
        self.model = number
        shutil.copytree(self.models[number], self.folder / "base", dirs_exist_ok=True)

    def command(self, run_dir, **more):
        inputs = {"model": self.folder / "base", "train_file": self.folder / "train.jsonl"}
        words = flags_of(self.options | inputs | {"run_dir": run_dir} | more)
        return [FINETUNE, *map(str, words)]

    def change_option(self):
        name = self.random.choice(list(CHANGES))
        others = [value for value in CHANGES[name] if value != self.options.get(name)]
        self.options[name] = self.random.choice(others)
        return f"{name} = {self.options[name]}"

    def change_input(self):
        if self.random.random() < 0.5:
            self.put_text(1 - self.text)
        else:
            self.put_model(1 - self.model)
        return f"text {self.text}, model {self.model}"

    def delete(self):
        path = self.run_dir / self.random.choice(DELETED)
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        return f"deleted {path.name}"

    def damage(self):
        path = self.run_dir / self.random.choice(DAMAGED)
        if path.exists() and path.stat().st_size > 2:
            if self.random.random() < 0.5:
                flip_byte(path, -2)
            else:
                os.truncate(path, path.stat().st_size // 2)
        return f"damaged {path.name}"

    def kill(self):
        """Ends a job soon after one of its steps has taken the lock."""
        steps, pause = self.random.randrange(1, 5), self.random.uniform(0, 0.06)
        command = self.command(self.run_dir, overwrite=self.random.random() < 0.5)
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        owners = set()
        with subprocess.Popen(
            command, env=environment(self.env), start_new_session=True, **quiet
        ) as process:
            while process.poll() is None and len(owners) < steps:
                try:
                    owners.update((self.run_dir / "lock").read_text().splitlines()[1:2])
                except FileNotFoundError:
                    time.sleep(0.001)
            time.sleep(pause)
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
        return f"killed {command[-1]} in step {steps}"

    def kept(self):
        """A killed step's lock is taken over by the next."""
        return {file: what for file, what in snapshot(self.run_dir).items() if file.name != "lock"}

    def check(self, fresh, overwrite):
        before = self.kept()
        result = run(*self.command(self.run_dir, overwrite=overwrite), env=self.env, expect=None)
        self.story.append(f"overwrite={overwrite} gave {result.code}")
        story = "\n".join([*self.story, result.output])
        if result.code == 2 and not overwrite:
            assert self.kept() == before, story
            return False
        assert result.code == 0, story
        found, expected = outputs(self.run_dir), fresh(str(self.command("")), self.text, self.model)
        differing = [name for name in found | expected if found.get(name) != expected.get(name)]
        assert not differing, story
        return True


@pytest.fixture(scope="module")
def models(tiny_gpt2, tmp_path_factory):
    return [tiny_gpt2, make_tiny_gpt2(tmp_path_factory.mktemp("other"), seed=1)]


@pytest.mark.parametrize("seed", range(SEQUENCES))
def test_any_sequence_of_commands(models, env, tmp_path, seed):
    play = Play(seed, tmp_path, models, env)

    @functools.cache
    def fresh(*_):
        shutil.rmtree(tmp_path / "fresh", ignore_errors=True)
        run(*play.command(tmp_path / "fresh"), env=env)
        return outputs(tmp_path / "fresh")

    assert play.check(fresh, overwrite=False)
    moves = [play.change_option, play.change_input, play.delete, play.damage, play.kill]
    for _ in range(5):
        play.story += [move() for move in play.random.choices(moves, [3, 1, 3, 2, 2], k=2)]
        if not play.check(fresh, overwrite=False) and play.random.random() < 0.7:
            play.check(fresh, overwrite=True)


def test_a_model_outlives_its_checkpoints(job, tmp_path):
    job()
    shutil.rmtree(tmp_path / "run/checkpoints")
    kept = snapshot(tmp_path / "run/model")
    assert job().stdout.count("nothing to do") == 3
    for change in ({"learning_rate": 1}, {"max_steps": 3}, {"max_length": 20}):
        assert "--overwrite" in job(expect=2, **change).stderr
    # As the first release left it.
    (tmp_path / "run/run.json").unlink()
    assert "learning_rate was 0.01 and is now 1" in job(expect=2, learning_rate=1).stderr
    assert snapshot(tmp_path / "run/model") == kept


def test_overwrite_leaves_nothing_of_the_earlier_run(job, workload, tmp_path):
    job(vocab_size=270)
    job(overwrite=True, train_file=None, eval_fraction=None, dataset=workload.dataset, lora_r=2)
    left = {path.name for path in (tmp_path / "run").rglob("*")}
    assert not left & {"data.h5", "tokenizer", "predictions.jsonl", "model.safetensors"}
    assert "Yes." not in (tmp_path / "run/report.html").read_text()


def test_what_a_late_step_would_refuse_is_refused_before_training(job, tmp_path):
    write(tmp_path / "run/model/notes.txt", "mine")
    assert "files that riata-gather didn't write" in job(expect=2).stderr
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["model"]
    assert "--checkpoint would export" in job(expect=2, checkpoint=tmp_path).stderr


def test_a_shared_dataset_is_checked_and_kept(job, tmp_path):
    shared = {"dataset": tmp_path / "shared.h5", "run_dir": tmp_path / "second"}
    job(dataset=shared["dataset"])
    content = shared["dataset"].read_bytes()
    for overwrite in (False, True):
        message = job(expect=2, max_length=20, overwrite=overwrite, **shared).stderr
        assert f"the run in {tmp_path / 'run'} uses" in message
    assert "max_length was" in job(expect=2, max_length=20, train_file=None, **shared).stderr
    assert shared["dataset"].read_bytes() == content
    shutil.rmtree(tmp_path / "run")
    job(max_length=20, **shared)


def test_training_checks_the_dataset_against_the_text(tiny_gpt2, tmp_path):
    options = {"model": tiny_gpt2, "run_dir": tmp_path, "train_file": tmp_path / "a.jsonl"}
    write(options["train_file"], pairs(0))
    riata("preprocess", **options)
    write(options["train_file"], pairs(1))
    assert "train_file was" in riata("train", expect=2, **options).stderr
    options["train_file"].unlink()
    riata("train", max_steps=1, **options)


def test_no_step_changes_a_live_run(job, tiny_gpt2, tmp_path):
    folder = {"model": tiny_gpt2, "run_dir": tmp_path / "run"}
    riata("preprocess", train_file=tmp_path / "a.jsonl", eval_fraction=0.2, **folder)
    other = write(tmp_path / "b.jsonl", pairs(1))
    content = (tmp_path / "run/data.h5").read_bytes()
    with Training(1, max_steps=10**6, **folder) as live:
        wait_until((tmp_path / "run/metrics.jsonl").exists)
        live.signal(signal.SIGSTOP, 0)
        assert "is in use by" in job(expect=2, train_file=other, overwrite=True).stderr
        for step in ("tokenizer", "gather", "eval"):
            options = folder | {"train_file": other, "vocab_size": 270}
            assert "is in use by" in riata(step, expect=2, **options).stderr
        assert (tmp_path / "run/unfinished").exists()
        live.signal(signal.SIGKILL, 0)
    assert (tmp_path / "run/data.h5").read_bytes() == content


def test_only_the_parts_with_work_are_submitted(job, tiny_gpt2, tmp_path):
    def links(**changes):
        options = USUAL | {"model": tiny_gpt2, "train_file": tmp_path / "a.jsonl"} | changes
        options |= {"run_dir": tmp_path / "run", "site": "slurm", "gpus": 0, "time": 9}
        words = riata("submit", dry_run=True, **options).stdout.split()
        return [words[i + 1] for i, word in enumerate(words) if word == "--link"]

    job()
    assert links() == []
    assert links(max_steps=3) == ["preprocess", "train", "gather", "evaluate"]
    (tmp_path / "run/eval.json").unlink()
    assert links() == ["evaluate"]
    shutil.rmtree(tmp_path / "run/model")
    assert links() == ["gather", "evaluate"]


def test_losses_are_repeated_at_the_end_and_in_the_report(job, tiny_gpt2, tmp_path):
    model = shutil.copytree(tiny_gpt2, tmp_path / "shallow")
    config = json.loads((model / "config.json").read_text())
    write(model / "config.json", json.dumps(config | {"n_layer": 1}))
    extra = [{"prompt": "A", "completion": "long " * 99}, {"prompt": "B", "completion": ""}]
    text = write(tmp_path / "lossy.jsonl", [*pairs(0), *extra, {"no": "fields"}])
    result = job(model=model, train_file=text, max_length=90, skip_bad_records=True)
    page = (tmp_path / "run/report.html").read_text()
    for loss in (
        "skipped 1 bad record",
        "1 of the 22 records of --train-file lost tokens to --max-length 90",
        "1 of the 22 records of --train-file were dropped",
        "28 tensors go unused",
    ):
        assert loss in page
        assert any(loss in line for line in result.stderr.splitlines()[-5:])

"""Breaks training runs at random: env/run python tests/fault_campaign.py --kills 200

Each run is killed and started again until it finishes, and must then have the weights and the log
of an unbroken run, bit for bit. Half of the kills fall inside a save; a kill counts as one only if
it leaves that save unfinished. The others fall anywhere from the launch on. Then come runs with
another mesh after each kill, which must end the same to rounding, and five other faults.
The seed fixes the choices, but not the machine's timing.
"""

import argparse
import contextlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from support import riata, sample_lines
from support.faults import Training, assert_same_outcome, outcome, rewind, saved_steps, wait_until
from support.gathering import flip_byte, read_weights

SAVE_STEPS = 3
STEPS = 90
CONFIG = {"model_type": "gpt2", "n_layer": 2, "n_embd": 32, "n_head": 2, "n_positions": 128}
LAYOUTS = [{"ranks": 2, "zero": 3}, {"ranks": 3, "zero": 1}, {"ranks": 2, "zero": 0}]
MESHES = [
    {"ranks": 2, "pipeline_stages": 2},
    {"ranks": 3, "pipeline_stages": 3, "micro_batch_tokens": 64},
    {"ranks": 2, "context_parallel": 2, "zero": 3},
    {"ranks": 4, "pipeline_stages": 2, "pipeline_chunks": 2, "zero": 1},
    {"ranks": 4, "pipeline_stages": 2, "context_parallel": 2},
    {"ranks": 3, "zero": 2},
]


class Campaign:
    def __init__(self, folder, seed, layouts=LAYOUTS):
        self.folder = folder
        self.random = random.Random(seed)
        self.layouts = layouts
        self.tally = Counter()
        self.unbroken = {}
        self.run_dir = folder / "run"
        self.local_dir = folder / "local"

        (folder / "config.json").write_text(json.dumps(CONFIG))
        (folder / "text.txt").write_text("\n".join(sample_lines(53, seed=1, max_words=12)))
        data = {"run_dir": folder, "train_file": folder / "text.txt", "vocab_size": 300}
        riata("tokenizer", **data)
        riata("preprocess", model=folder, eval_fraction=0.1, **data)
        self.options = {
            "run_dir": self.run_dir,
            "model": folder,
            "tokenizer": folder / "tokenizer",
            "dataset": folder / "data.h5",
            "from_scratch": True,
            "device": "cpu",
            "dropout": 0.1,
            "batch_size": 7,
            "learning_rate": 1e-3,
            "adam_epsilon": 1e-5,
            "max_steps": STEPS,
            "eval_steps": 10,
            "save_steps": SAVE_STEPS,
        }

    def begin_run(self):
        """Picks a layout, and returns its options, its unbroken outcome and how long that took."""
        index = self.random.randrange(len(self.layouts))
        options = self.options | self.layouts[index]
        if index not in self.unbroken:
            folder = self.folder / f"unbroken-{index}"
            start = time.monotonic()
            riata("train", **options | {"run_dir": folder, "keep": STEPS})
            self.unbroken[index] = (time.monotonic() - start, folder, outcome(folder))
        self.seconds, self.unbroken_dir, self.expected = self.unbroken[index]
        shutil.rmtree(self.run_dir, ignore_errors=True)
        shutil.rmtree(self.local_dir, ignore_errors=True)
        return options

    def check_outcome(self):
        assert_same_outcome(self.run_dir, self.expected)
        self.tally["runs that ended bit for bit"] += 1

    def steps_on_disk(self, complete=True):
        return saved_steps(self.run_dir, complete) + saved_steps(self.local_dir, complete)

    def kill_once(self, options, during_save):
        """Starts the run and kills it. Returns False if it finished first."""
        newest = max(self.steps_on_disk(), default=None)
        stale = self.steps_on_disk(complete=False)

        def save_is_unfinished():
            return any(s > (newest or 0) and s not in stale for s in self.steps_on_disk(False))

        with Training(**options) as job:
            if during_save:
                wait_until(lambda: job.has_ended() or "training " in job.output())
                time.sleep(self.random.uniform(0, self.seconds / 20))
                pids = job.rank_pids()
                wait_until(lambda: job.has_ended() or save_is_unfinished(), pause=0.0002)
                time.sleep(self.random.uniform(0, 0.004))
            else:
                time.sleep(self.random.uniform(0, self.seconds * 0.6))
                wait_until(lambda: job.has_ended() or len(job.rank_pids()) == options["ranks"])
                pids = job.rank_pids()
            # A rank that dies alone leaves the others to run on until mpirun ends them.
            victims = sorted(pids.values())
            if victims and self.random.random() < 0.25:
                victims = [self.random.choice(victims)]
            for pid in victims if not job.has_ended() else []:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            result = job.wait()

        assert result.code not in (2, 75), result.output
        for step in re.findall(r"resuming from step (\d+)", result.output):
            assert int(step) == newest, f"step {newest} was saved, but:\n{result.output}"
        assert max(self.steps_on_disk(), default=-1) >= (newest or -1), "a checkpoint was lost"
        if result.code != 0:
            self.tally["kills during a save" if save_is_unfinished() else "other kills"] += 1
        return result.code != 0

    def kill_at_random(self, kills):
        """Goes on until at least half of `kills` have hit a save, and half have not."""

        def owed(kind):
            return max(kills // 2 - self.tally[kind], 0)

        while owed("kills during a save") + owed("other kills") > 0:
            options = self.begin_run()
            options["local_dir"] = self.random.choice([None, self.local_dir])
            options["keep"] = self.random.choice([1, 2])
            options["save_buffer"] = self.random.choice([None, None, None, 0])
            while (total := owed("kills during a save") + owed("other kills")) > 0:
                during_save = self.random.randrange(total) < owed("kills during a save")
                if not self.kill_once(options, during_save):
                    break
                if self.random.random() < 0.2:  # The job ends, and its nodes are wiped.
                    shutil.rmtree(self.local_dir, ignore_errors=True)
            else:
                riata("train", **options)
            self.check_outcome()

    def kill_across_meshes(self, kills):
        meshes = itertools.cycle(self.random.sample(MESHES, len(MESHES)))
        while kills > 0:
            self.begin_run()
            while kills > 0 and self.kill_once(self.options | next(meshes), during_save=True):
                kills -= 1
            riata("train", **self.options | next(meshes))
            riata("gather", run_dir=self.run_dir)
            weights = [read_weights(run / "model") for run in (self.run_dir, self.unbroken_dir)]
            torch.testing.assert_close(*weights, rtol=0, atol=1e-5)
            self.tally["runs across meshes"] += 1

    def begin_late(self):
        """Begins with a run that has a few saves to go. Returns its options and newest step."""
        options = self.begin_run()
        shutil.copytree(self.unbroken_dir, self.run_dir)
        step = STEPS - SAVE_STEPS * self.random.randrange(2, 6)
        rewind(self.run_dir, step)
        return options, step

    def shard(self, options, step):
        rank = self.random.randrange(options["ranks"])
        return self.run_dir / "checkpoints" / f"step-{step}" / f"rank-{rank:05}.safetensors"

    def carry_on(self, options, step):
        output = riata("train", **options).output
        assert f"resuming from step {step}," in output, output
        self.check_outcome()
        return output

    def flipped_byte(self):
        options, step = self.begin_late()
        shard = self.shard(options, step)
        data_start = 8 + int.from_bytes(shard.read_bytes()[:8], "little")
        flip_byte(shard, self.random.randrange(data_start, shard.stat().st_size))
        assert f"{shard} is damaged" in self.carry_on(options, step - SAVE_STEPS)

    def truncated_shard(self):
        options, step = self.begin_late()
        shard = self.shard(options, step)
        size = self.random.randrange(shard.stat().st_size)
        os.truncate(shard, size)
        assert f"{shard.name} has {size} bytes" in self.carry_on(options, step - SAVE_STEPS)

    def missing_manifest(self):
        options, step = self.begin_late()
        self.shard(options, step).with_name("manifest.json").unlink()
        assert f"step-{step}: it has no manifest" in self.carry_on(options, step - SAVE_STEPS)

    def full_disk(self):
        options, step = self.begin_late()
        shard = self.shard(options, step + SAVE_STEPS)
        shard.parent.mkdir()
        shard.symlink_to("/dev/full")
        output = riata("train", expect=1, keep=1, **options).output
        assert output.count(f"{shard}: No space left on device") == 1, output
        assert not shard.parent.exists()
        self.carry_on(options, step)

    def stopped_rank(self):
        options = self.begin_run()
        rank = self.random.randrange(options["ranks"])
        with Training(hang_timeout=3, **options) as job:
            job.wait_for("saved ")
            job.signal(signal.SIGSTOP, rank)
            output = job.wait(expect=1).output
        assert output.count("riata: error") == 1, output
        assert f"rank {rank} on {os.uname().nodename}: doesn't answer" in output, output
        assert re.search(r"rank \d on .*: waiting for .*, in .*step \d+", output), output
        self.carry_on(options, max(self.steps_on_disk()))


OTHER_FAULTS = ["flipped_byte", "truncated_shard", "missing_manifest", "full_disk", "stopped_rank"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n\n")[2])
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="riata-faults-"))
    print(f"working in {folder}, which stays if anything fails", flush=True)
    campaign = Campaign(folder, arguments.seed)
    campaign.kill_at_random(arguments.kills)
    campaign.kill_across_meshes(arguments.kills // 4)
    for fault in OTHER_FAULTS:
        getattr(campaign, fault)()
        campaign.tally[fault.replace("_", " ")] += 1
    for what, count in campaign.tally.items():
        print(f"{count:5} {what}")
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

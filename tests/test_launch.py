"""What the job scripts start, and where. The steps are stand-ins that only note their call."""

import json
import os
import shutil
import sys
from collections import Counter

import pytest
from support import ROOT, run

JOBS = ROOT / "jobs"
TEXT = str(ROOT / "docs/jobs.md")
STEPS = ("tokenizer", "preprocess", "train", "gather")

STAND_IN = f"""#!{sys.executable} -IS
import json, os, socket, sys
folder, step = sys.argv[0].rsplit("/riata-", 1)
launcher = "mpirun" if {{"OMPI_COMM_WORLD_SIZE", "MPI_LOCALRANKID"}} & set(os.environ) else "srun"
call = dict(step=step, host=socket.gethostname(), arguments=sys.argv[1:], cwd=os.getcwd(),
            threads=int(os.environ["OMP_NUM_THREADS"]), launcher=launcher)
with open(folder + "/calls", "a") as calls:
    print(json.dumps(call), file=calls)
sys.exit(int(os.environ.get("EXIT_" + step, 0)))
"""


class StandIns:
    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        (folder / "calls").touch()
        for step in STEPS:
            self.add(f"riata-{step}", STAND_IN)
        path = f"{folder}:{os.environ['PATH']}"
        self.env = {"PATH": path, "OMP_NUM_THREADS": None, "CUDA_VISIBLE_DEVICES": ""}
        self.env["RIATA_CACHE"] = folder
        self.flags = ["--model", str(folder), "--train-file", TEXT]

    def add(self, name, script):
        (self.folder / name).write_text(script)
        (self.folder / name).chmod(0o755)
        return self.folder / name

    def calls(self, step=None):
        calls = map(json.loads, (self.folder / "calls").read_text().splitlines())
        return [call for call in calls if step in (None, call["step"])]

    def order(self):
        return [call["step"] for call in self.calls()]

    def ranks_by_node(self, step):
        return sorted(Counter(call["host"] for call in self.calls(step)).values())


@pytest.fixture
def steps(tmp_path):
    return StandIns(tmp_path / "stand ins")


@pytest.mark.parametrize(
    ("job", "flags", "order"),
    [
        ("finetune", ["--train-file", TEXT], ["preprocess"] * 2 + ["train"] * 2 + ["gather"]),
        ("finetune", ["--dataset", TEXT], ["train", "train", "gather"]),
        ("preprocess", ["--vocab-size", "300"], ["tokenizer"] * 2 + ["preprocess"] * 2),
        ("tokenizer", ["--vocab-size", "300"], ["tokenizer"] * 2),
        ("gather", [], ["gather"]),
    ],
)
def test_a_job_runs_its_steps_in_order(steps, job, flags, order):
    run(JOBS / f"{job}.sh", *flags, env=steps.env)
    assert steps.order() == order


@pytest.mark.parametrize(
    ("variables", "ranks"), [({"RIATA_RANKS": 3}, 3), ({"CUDA_VISIBLE_DEVICES": "1"}, 1)]
)
def test_ranks_without_slurm(steps, variables, ranks):
    run(JOBS / "finetune.sh", *steps.flags, env=steps.env | variables)
    assert steps.order() == ["preprocess"] * ranks + ["train"] * ranks + ["gather"]


@pytest.mark.parametrize(
    ("layout", "variables", "preprocess", "train", "threads"),
    [
        ("-N3", {}, [1, 1, 1], [1, 1, 1], 1),
        ("-N2 -n4", {}, [1, 1], [2, 2], 1),
        ("-N2 --exclusive", {}, [4, 4], [1, 1], 4),
        ("-N2 -n3 --exclusive", {}, [4, 4], [1, 2], 2),
        ("-N2 --ntasks-per-node=2 -c2", {}, [4, 4], [2, 2], 2),
        ("-N2 --ntasks-per-node=2 -c2", {"RIATA_LAUNCHER": "mpirun"}, [4, 4], [2, 2], 2),
        ("-N2", {"CUDA_VISIBLE_DEVICES": "0,1,2"}, [1, 1], [3, 3], 1),
    ],
)
def test_ranks_under_slurm(cluster, steps, layout, variables, preprocess, train, threads):
    cluster.sbatch(*layout.split(), JOBS / "finetune.sh", *steps.flags, env=steps.env | variables)
    assert steps.ranks_by_node("preprocess") == preprocess
    assert steps.ranks_by_node("train") == train
    assert steps.ranks_by_node("gather") == [1] * len(train)
    assert {call["threads"] for call in steps.calls("train")} == {threads}
    assert {call["launcher"] for call in steps.calls()} == {variables.get("RIATA_LAUNCHER", "srun")}


def test_gathering_from_a_list_of_hosts(cluster, steps):
    ssh = steps.add(
        "ssh",
        "#!/bin/bash\nwhile [[ $1 == -* ]]; do shift; done\n"
        'node=$(<"$CLUSTER_DIR/$1.pid")\nshift\n'
        'exec nsenter -t "$node" -n -u -m -i --pid="/proc/$node/ns/pid_for_children" sh -c "$*"\n',
    )
    assert shutil.which("ssh", path=steps.env["PATH"]) == str(ssh)
    cluster.run(JOBS / "gather.sh", env=steps.env | {"RIATA_HOSTS": "n2,n4,n5"})
    assert sorted(call["host"] for call in steps.calls()) == ["n2", "n4", "n5"]


@pytest.fixture(params=["here", "srun", "mpirun"])
def submit(request):
    """Runs a job script without Slurm, or on two nodes with each launcher."""
    if request.param == "here":
        return run
    cluster = request.getfixturevalue("cluster")
    launcher = {"RIATA_LAUNCHER": request.param}
    return lambda *words, env, **rest: cluster.sbatch("-N2", *words, env=env | launcher, **rest)


def test_arguments_arrive_as_typed(submit, steps):
    flags = ["--train-file", "a b", "$(touch x)", "`touch x`", '"q"', "it's", "*", "a;b\\"]
    for name in flags[1:]:
        (steps.folder / name).touch()
    flags += ["--source-template", "a\nb"]
    submit(JOBS / "preprocess.sh", *flags, env=steps.env, cwd=steps.folder)
    assert [call["arguments"] for call in steps.calls()] == [flags] * 2
    assert {call["cwd"] for call in steps.calls()} == {str(steps.folder)}
    assert not (steps.folder / "x").exists()


@pytest.mark.parametrize("code", [2, 75])
def test_a_failed_step_ends_the_job_with_its_code(submit, steps, code):
    env = steps.env | {"EXIT_train": code, "RIATA_RANKS": 1}
    submit(JOBS / "finetune.sh", *steps.flags, env=env, expect=code)
    assert steps.order() == ["preprocess", "train"]


@pytest.mark.parametrize(
    ("job", "flags", "variables", "message"),
    [
        ("finetune", ["--lerning-rate", "1"], {}, "--learning-rate"),
        ("finetune", ["--nodes", "2"], {}, "put -N before it"),
        ("finetune", ["--model", "./a b", "--dataset", TEXT], {}, "./a b is neither a folder"),
        ("finetune", ["--run-dir", "/no/run"], {}, "give --train-file"),
        ("finetune", ["--dataset", "a.h5"], {}, "the dataset a.h5 doesn't exist"),
        ("finetune", ["--model", "a/b", "--train-file", TEXT, "*.no"], {}, "no file matches *.no"),
        ("preprocess", ["--vocab-size", "300", "--eval-file", "b"], {}, "no file matches b"),
        ("finetune", ["--site", "lonestar"], {}, "one of: frontera lonestar6"),
        ("finetune", ["--site"], {}, "--site needs a value"),
        ("gather", ["--link", "train"], {}, "are for riata-submit's jobs"),
        ("preprocess", ["--zero", "3"], {}, "no step of this job reads --zero"),
        ("gather", [], {"RIATA_RANKS": "two"}, "RIATA_RANKS is 'two'"),
        ("gather", [], {"RIATA_LAUNCHER": "run"}, "RIATA_LAUNCHER is 'run'"),
        ("gather", [], {"RIATA_LAUNCHER": "srun"}, "not a Slurm job"),
        ("gather", [], {"RIATA_MPIRUN": "no-mpirun"}, "no-mpirun was not found"),
    ],
)
def test_mistakes_are_refused_before_any_step(steps, job, flags, variables, message):
    result = run(JOBS / f"{job}.sh", *flags, env=steps.env | variables, expect=2)
    assert message in result.stderr
    assert result.stderr.count("error:") == 1
    assert steps.calls() == []


def test_a_build_without_the_executables_is_refused():
    partly_built = {"PATH": "/usr/bin:/bin", "RIATA_ROOT": ROOT, "RIATA_BUILD_DIR": "build"}
    assert "has not been built" in run(JOBS / "gather.sh", env=partly_built, expect=2).stderr


def test_help_lists_only_the_options_of_the_job():
    listed = run(JOBS / "preprocess.sh", "--help").stdout
    assert "--train-file" in listed
    assert "--learning-rate" not in listed


def test_a_copied_script_finds_riata_or_says_how(cluster, steps):
    copy = shutil.copy(JOBS / "gather.sh", steps.folder / "my job.sh")
    unset = steps.env | {"RIATA_ROOT": None}
    assert "set RIATA_ROOT" in cluster.sbatch(copy, env=unset, cwd=steps.folder, expect=2).output
    cluster.sbatch(copy, env=unset, cwd=ROOT)
    cluster.sbatch(copy, env=steps.env | {"RIATA_ROOT": ROOT}, cwd=steps.folder)
    assert steps.order() == ["gather"] * 2

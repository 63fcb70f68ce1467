"""The templates and riata-submit, on a test cluster that has the sites' partitions."""

import json
import os
import re
import shlex
import shutil

import pytest
from support import ROOT, run, slurm
from support.faults import assert_same_outcome, outcome, wait_until
from support.launch import flags_of, program
from support.sites import LMOD, SITES, modules_of, read_site, site_environment

# A template's site and partition, and the nodes to try it on.
TEMPLATES = {
    "lonestar6": ("lonestar6", "gpu-a100", 1),
    "lonestar6-gpu-h100": ("lonestar6", "gpu-h100", 1),
    "frontera": ("frontera", "rtx", 1),
    "vista": ("vista", "gh", 2),
    "stampede3": ("stampede3", "h100", 1),
    "perlmutter": ("perlmutter", "gpu", 1),
    "perlmutter-gpu-hbm80g": ("perlmutter", "gpu-hbm80g", 1),
    "slurm": ("slurm", None, 2),
}
TACC = ("lonestar6", "frontera", "vista", "stampede3")


@pytest.fixture(scope="module")
def centre():
    slurm.require_cluster()
    if not LMOD.exists():
        pytest.skip("needs Lmod")
    partitions = {name for site in TACC for name in read_site(site)["partitions"]}
    features = ("gpu", "hbm80g", "cpu")
    with slurm.Cluster(2, cpus=128, gpus=4, features=features, partitions=partitions) as running:
        yield running


@pytest.fixture
def env(tmp_path):
    return site_environment(tmp_path)


def tokens_and_model(workload, centre, **options):
    inputs = {"model": workload.model, "dataset": workload.dataset, "batch_size": 3}
    return flags_of(inputs | {"local_dir": centre.node_local} | options)


def test_every_template_is_tried():
    assert {file.stem for file in SITES.glob("*.sh")} == set(TEMPLATES)


@pytest.mark.parametrize("template", TEMPLATES)
def test_a_template_runs_as_it_is(centre, env, workload, tmp_path, template):
    name, partition, nodes = TEMPLATES[template]
    site = read_site(name)
    gpus = site["partitions"][partition]["gpus"] if partition else 1
    # Scoring would only start the same ranks once more.
    program(tmp_path / "bin", "riata-eval", "")
    flags = tokens_and_model(workload, centre, max_steps=1, max_eval_samples=1)
    # The stand-in for ibrun shows the threads that it is given, and then uses one.
    job = centre.submit(f"-N{nodes}", SITES / f"{template}.sh", *flags, env=env)
    output = centre.wait(job).output
    facts = centre.facts(job)

    run_dir = env["SCRATCH"] / "riata/runs/default"
    assert f"{nodes * gpus} CPU rank(s)" in output
    assert (run_dir / "model/model.safetensors").exists()
    assert (run_dir / "report.html").exists()
    assert output.endswith(f"cp -r {run_dir}/model {env['WORK']}/default\n")
    if name in TACC:
        launch = re.search(
            rf"ibrun: {nodes * gpus} tasks, {gpus} a node, \d+ threads, (.*)", output
        )
        assert all(module in launch[1] for module in modules_of(name))
        assert facts["Partition"] == partition
        # TACC rejects a job that asks for memory or GPUs.
        assert facts["MinMemoryNode"] == "0"
        assert "gpu" not in facts["TRES"] + facts.get("TresPerNode", "")
    else:
        assert facts["TresPerNode"] == f"gres:gpu:{gpus}"
    if select := site.get("partitions", {}).get(partition, {}).get("select"):
        assert f"--constraint={facts['Features']} " in select


def test_a_build_with_its_own_mpi_does_not_use_ibrun(centre, env, tmp_path):
    mpirun = program(tmp_path / "conda/bin", "mpirun", 'exec mpirun "$@"')
    (tmp_path / "conda/conda-meta").mkdir()
    program(tmp_path / "bin", "riata-check", 'echo "modules: $LOADEDMODULES; $*"')
    job = (ROOT / "jobs/check.sh", "--site", "vista")
    output = centre.sbatch(*job, env=env | {"RIATA_MPIRUN": mpirun}).output
    assert "ibrun" not in output
    assert "modules: ; --local-dir /tmp" in output


def test_ranks_get_their_cores_the_fabric_is_required_and_lustre_stripes(centre, env, tmp_path):
    program(tmp_path / "bin", "riata-check", 'echo "$(env -u OMP_NUM_THREADS nproc) cores; $*"')
    output = centre.sbatch(ROOT / "jobs/check.sh", "--site", "vista", env=env).output
    assert f"{len(os.sched_getaffinity(0))} cores; --local-dir /tmp --require-fabric" in output
    program(tmp_path / "bin", "lfs", f'echo "$*" >{tmp_path}/lfs')
    for step in ("train", "gather"):
        program(tmp_path / "bin", f"riata-{step}", "")
    words = ("--model", tmp_path, "--dataset", ROOT / "README.md", "--run-dir", tmp_path / "run")
    centre.sbatch(SITES / "vista.sh", *words, env=env)
    assert (tmp_path / "lfs").read_text() == f"setstripe -E 1G -c 1 -E -1 -c 8 {tmp_path}/run\n"


@pytest.mark.parametrize("launcher", ["srun", "mpirun"])
@pytest.mark.parametrize(
    ("request_", "threads"),
    [("-n1 -c3 --gpus-per-task=1 --exclusive", 3), ("-N2 --gpus-per-node=1 --ntasks-per-gpu=1", 1)],
)
def test_a_job_may_ask_for_gpus_by_task(centre, text_file, tmp_path, launcher, request_, threads):
    for step in ("preprocess", "train", "gather"):
        program(tmp_path / "bin", f"riata-{step}", f'echo "{step} with $OMP_NUM_THREADS"')
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "RIATA_LAUNCHER": launcher}
    words = ("--model", tmp_path, "--train-file", text_file, "--run-dir", tmp_path / "run")
    job = (*request_.split(), ROOT / "jobs/finetune.sh", *words)
    assert (
        f"train with {threads}\n" in centre.sbatch(*job, env=env | {"OMP_NUM_THREADS": None}).output
    )


def test_a_run_that_cannot_fit_ends_before_preprocessing(
    centre, env, tiny_gpt2, text_file, tmp_path
):
    huge = shutil.copytree(tiny_gpt2, tmp_path / "huge")
    config = json.loads((huge / "config.json").read_text()) | {"n_embd": 16384, "n_layer": 200}
    (huge / "config.json").write_text(json.dumps(config))
    program(tmp_path / "bin", "nvidia-smi", '[[ $1 == -L ]] && echo "GPU 0: a card" || echo 16384')
    job = (SITES / "vista.sh", "--model", huge, "--train-file", text_file)
    output = centre.sbatch(*job, env=env, expect=2).output
    assert "fit" in output
    assert "ibrun" not in output


class Chain:
    def __init__(self, centre, env, folder, *words):
        self.centre, self.folder = centre, folder
        # Otherwise a link has a rank for each of 32 CPUs.
        env = env | {"RIATA_RANKS": 2}
        output = centre.run("riata-submit", *words, env=env, cwd=folder).stdout
        self.jobs, self.parts = zip(*re.findall(r"^job (\d+): (\w+)$", output, re.M), strict=True)

    def log(self, index):
        return "".join(file.read_text() for file in self.folder.glob(f"*-{self.jobs[index]}.out"))

    def states(self):
        """Waits for the end. A job that never started has no state."""
        wait_until(lambda: not self.centre.run("squeue", "-h").stdout, pause=0.3)
        facts = [self.centre.facts(job) for job in self.jobs]
        return [fact["JobState"] if self.log(index) else None for index, fact in enumerate(facts)]


def test_a_chain_of_three_short_jobs_finishes_one_run(centre, env, workload, tmp_path):
    settings = {"batch_size": 3, "max_steps": 200, "learning_rate": 1e-4}
    workload.train(tmp_path / "unbroken", ranks=2, **settings)
    run_dir = tmp_path / "my run"
    texts = {
        name: workload.dataset.with_name(f"{name}.jsonl") for name in ("train_file", "eval_file")
    }
    places = {"model": workload.model, "run_dir": run_dir, "local_dir": centre.node_local}
    words = flags_of(texts | settings | places)
    request = ("--site", "vista", "-N", 2, "-t", 30, "-A", "a-project", "--chain", 4)
    chain = Chain(centre, env, tmp_path, *words, *request)
    assert chain.parts == ("preprocess", *["train"] * 4, "gather", "evaluate")
    again = centre.run("riata-submit", *words, *request, env=env, expect=2).stderr
    assert "in the queue already" in again

    for link in (1, 2):
        wait_until(lambda link=link: re.search(r"^step \d+/", chain.log(link), re.M), pause=0.02)
        centre.run("scancel", "-b", "-s", "USR1", chain.jobs[link])
    done = "COMPLETED"
    assert chain.states() == [done, "FAILED", "FAILED", done, None, done, done]
    assert all("resuming from step" in chain.log(link) for link in (2, 3))
    assert "report.html" in chain.log(1)
    assert_same_outcome(run_dir, outcome(tmp_path / "unbroken"))
    assert (run_dir / "model/model.safetensors").exists()
    assert (run_dir / "eval.json").exists()
    facts = [centre.facts(job) for job in chain.jobs]
    assert [fact["Partition"] for fact in facts] == ["gg", *["gh"] * 4, "gg", "gh"]
    assert {fact["Account"] for fact in facts} == {"a-project"}


@pytest.mark.parametrize(
    ("codes", "states"),
    [
        ((2, 0), ["FAILED", None, None, None]),
        ((0, 1), ["COMPLETED", "FAILED", None, None]),
        ((0, 75), ["COMPLETED", "FAILED", "FAILED", None]),
    ],
)
def test_a_chain_that_cannot_finish_is_never_gathered(
    centre, env, tiny_gpt2, text_file, tmp_path, codes, states
):
    for step, code in zip(("preprocess", "train"), codes, strict=True):
        program(tmp_path / "bin", f"riata-{step}", f"echo {step}; exit {code}")
    words = ("--model", tiny_gpt2, "--train-file", text_file, "--site", "vista", "--chain", 2)
    assert Chain(centre, env, tmp_path, *words).states() == states


@pytest.mark.parametrize("refused", ["--test-only", "--link gather"])
def test_a_refused_job_leaves_none_in_the_queue(centre, env, tiny_gpt2, text_file, refused):
    words = ("--model", tiny_gpt2, "--train-file", text_file, "--site=vista", "--sbatch=--hold")
    result = centre.run("riata-submit", *words, env=env | {"REFUSED": refused}, expect=2)
    assert "Verifying job limits...FAILED" in result.stderr
    assert centre.run("squeue", "-h").stdout == ""


@pytest.fixture
def dry_run(tiny_gpt2, text_file, tmp_path):
    """Gives the words of each sbatch command, or the message of a refusal."""

    def commands(*words, expect=0):
        inputs = ("--model", tiny_gpt2, "--train-file", text_file, "--dry-run")
        result = run("riata-submit", *inputs, *words, env={"RIATA_CACHE": tmp_path}, expect=expect)
        lines = [line for line in result.stdout.splitlines() if re.search(r"# JOB\d+$", line)]
        return result.stderr if expect else [shlex.split(line, comments=True) for line in lines]

    return commands


def test_a_dry_run_prints_commands_that_a_shell_reads_back(dry_run):
    folder = "it's $(a) `b` * #c"
    words = ("--site", "perlmutter", "-pgpu-hbm80g", "--Nodes=3", "-t", "1-2", "--run-dir", folder)
    preprocess, train, gather = dry_run(*words)
    assert {"--constraint=cpu", "--cpus-per-task=128", "--mem=0"} <= set(preprocess)
    assert {"--qos=shared", "--cpus-per-task=2", "--mem=16G"} <= set(gather)
    assert {"--constraint=gpu&hbm80g", "--nodes=3", "--gpus-per-node=4"} <= set(train)
    assert "--time=26:00:00" in train
    assert "--dependency=afterok:JOB2" in gather
    assert train[-2:] == ["--run-dir", folder]
    assert not any(word.startswith("--partition") for word in train)


@pytest.mark.parametrize("site", TACC)
def test_tacc_is_asked_for_nothing_that_it_rejects(dry_run, site):
    for command in dry_run("--site", site):
        names = {word.split("=")[0] for word in command[1 : command.index("--site") - 1]}
        required = {"--partition", "--nodes", "--ntasks-per-node", "--time"}
        assert names - {"--job-name", "--dependency", "--kill-on-invalid-dep"} == required


def test_an_unknown_site_is_asked_for_memory(dry_run):
    words = ("--site", "slurm", "--gpus", 2, "-t", 9)
    assert "--mem=64G" in dry_run(*words)[1]
    asked = [word for word in dry_run(*words, "--sbatch=--mem-per-cpu=1G")[1] if "--mem" in word]
    assert asked == ["--mem-per-cpu=1G"]


def test_a_sweep_packs_what_fits_and_stays_within_the_sites_limits(dry_run):
    sweep = ("--site", "stampede3", "--sweep", "learning_rate=1e-5, 2e-5,3e-5")
    first, second, *packs = dry_run(*sweep, "--sweep=max-length=64,128")
    assert [job.count("--packed-run") for job in packs] == [4, 2]
    assert first[-1].endswith("/data-max_length=64.h5")
    assert second[-1].endswith("/data-max_length=128.h5")
    assert "--dependency=afterok:JOB2,afterok:JOB1" in packs[0]

    # Four jobs at a time, of which two run.
    _, *jobs = dry_run(*sweep, "--sweep", "seed=1,2", "--per-device-train-batch-size", 2)
    waits = [next(word for word in job if word.startswith("--dependency")) for job in jobs]
    assert [word.split("=")[1] for word in waits] == [
        *["afterok:JOB1"] * 2,
        "afterany:JOB2,afterok:JOB1",
        "afterany:JOB3,afterok:JOB1",
    ]


def test_a_recipe_may_say_where_it_runs(dry_run, tmp_path):
    (tmp_path / "a.toml").write_text('site = "frontera"\npartition = "RTX-dev"\nnodes = 2\n')
    assert {"--partition=rtx-dev", "--nodes=2"} <= set(dry_run(tmp_path / "a.toml")[1])
    assert "--nodes=1" in dry_run(tmp_path / "a.toml", "-N1")[1]


def test_a_long_run_gets_the_jobs_that_its_plan_needs(dry_run):
    commands = dry_run("--site", "frontera", "--max-steps", 10**9)
    links = [command for command in commands if "train" in command]
    assert len(links) > 1
    assert all("--time=48:00:00" in link for link in links)


def test_a_new_site_is_one_file_however_it_was_saved(dry_run, tmp_path):
    text = (
        "\ufeff# Ours\ndefault_partition='big'  # the usual\n\n"
        '[ partitions."big" ]\n  gpus=8\ncores = 64\nmax_hours = 0.5'
    )
    (tmp_path / "our site.toml").write_text(text, newline="\r\n")
    train = dry_run("--site", tmp_path / "our site.toml")[1]
    assert {"--partition=big", "--gpus-per-node=8", "--cpus-per-task=8"} <= set(train)
    assert "--time=0:30:00" in train
    (tmp_path / "bad.toml").write_text('title = "Bad"\n[gpu]\n')
    assert "bad.toml, line 2" in dry_run("--site", tmp_path / "bad.toml", expect=2)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("", "as in --site lonestar6"),
        ("--site lonestar6 -N 9", "at most 8 nodes"),
        ("--site lonestar6 -N two", "'two'"),
        ("--site lonestar6 -p gpu-a100-dev -t 3:00:00", "may run for 2:00:00, not 3:00:00"),
        ("--site lonestar6 -p gpu-a100-dev --chain 4", "takes 3 jobs from you"),
        ("--site lonestar6 -p a100", "choose one of: gpu-a100"),
        ("--site lonestar6 -t 2h", "not a time limit"),
        ("--site lonestar6 --lerning-rate 1", "--learning-rate"),
        ("--site lonestar6 --eval-file gone.txt", "no file matches gone.txt"),
        ("--site lonestar6 -A", "--account needs a value"),
        ("--site vista --sweep lerning_rate=1", "the nearest is learning_rate"),
        ("--site vista --sweep learning_rate=1e-3,0.001", "0.001 twice"),
        ("--site vista --sweep lora_r=8,many", "'many'"),
        ("--site vista --sweep seed=1,2 --seed 3", "--seed is also swept"),
        ("--site vista --sweep seed=1,2 --runs-per-node 2", "a GPU or more"),
        ("--site slurm", "with --gpus"),
        ("--site slurm --gpus 2", "as in -t 12:00:00"),
        ("--site slurm --gpus 2 --gpu-memory 2MB", "fit"),
    ],
)
def test_riata_submit_refuses(dry_run, words, message):
    refusal = dry_run(*words.split(), expect=2)
    assert message in refusal
    assert refusal.count("error:") == 1

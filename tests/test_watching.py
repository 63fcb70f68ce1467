"""TensorBoard's events, launches.json, the trace and report.html."""

import json
import random
import re
import shutil
import time
from html.parser import HTMLParser

import pytest
from support import read_metrics, riata
from support.faults import rewind

# Beyond 127, a step takes two bytes in an event.
RUN = {"batch_size": 2, "max_steps": 140, "save_steps": 130, "eval_steps": 65, "zero": 3, "keep": 9}
MARKUP = '</td></table><script>alert("x")</script><img src=x onerror=alert(1)> &amp; {0} <!-- é'


class Page(HTMLParser):
    def __init__(self, run_dir):
        super().__init__()
        self.result = riata("report", run_dir=run_dir)
        self.tags, self.texts = [], []
        self.feed((run_dir / "report.html").read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def of_class(self, name):
        return [attributes for _, attributes in self.tags if attributes.get("class") == name]

    def lines(self):
        """The x and y of each chart's line."""
        paths = (re.findall(r"([\d.]+),([\d.]+)", each["d"]) for each in self.of_class("line"))
        return [[(float(x), float(y)) for x, y in path] for path in paths]


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def launches_of(run_dir):
    return json.loads((run_dir / "launches.json").read_text())["launches"]


@pytest.fixture(scope="module")
def restarted(workload, tmp_path_factory):
    """Stops after step 1, runs to the end, and then takes the steps after 130 again, traced."""
    folder = tmp_path_factory.mktemp("restarted")
    soon = {"SLURM_JOB_END_TIME": int(time.time()) + 3590, "SLURM_JOB_ID": 77}
    workload.train(folder, env=soon, stop_margin=3600, expect=75, **RUN)
    workload.train(folder, **RUN)
    rewind(folder, 130)
    (events,) = (folder / "tensorboard").iterdir()
    events.write_bytes(events.read_bytes()[:-7])
    workload.train(folder, ranks=2, timeline=True, timeline_steps=3, **RUN)
    return folder


@pytest.mark.parametrize("purges", [False, True])
def test_tensorboard_reads_each_logged_value_once(restarted, purges):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    reader = EventAccumulator(str(restarted / "tensorboard"), purge_orphaned_data=purges).Reload()
    steps = read_metrics(restarted)
    assert [line["step"] for line in steps] == list(range(1, 141))
    expected = {
        f"train/{key}": [(line["step"], line[key]) for line in steps]
        for key in ("loss", "grad_norm", "learning_rate", "epoch", "mfu")
    } | {
        "train/tokens_per_second": [(s["step"], s["tokens"] / s["seconds"]) for s in steps],
        "train/peak_memory_gib": [(s["step"], s["peak_memory_bytes"] / 2**30) for s in steps],
        "eval/loss": [(s["step"], s["eval_loss"]) for s in read_metrics(restarted, "eval_loss")],
    }
    assert set(reader.Tags()["scalars"]) == expected.keys()
    for tag, pairs in expected.items():
        read = [(event.step, event.value) for event in reader.Scalars(tag)]
        assert read == [(step, pytest.approx(value, rel=1e-7)) for step, value in pairs], tag


def test_a_tensorboard_that_stays_open_sees_no_step_twice(workload, restarted, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = shutil.copytree(restarted, tmp_path / "run")
    reader = EventAccumulator(str(folder / "tensorboard")).Reload()
    rewind(folder, 130)
    workload.train(folder, **RUN)
    assert [event.step for event in reader.Reload().Scalars("train/loss")] == list(range(1, 141))


def test_launches_record_restarts_and_each_ranks_time(restarted):
    launches = launches_of(restarted)
    assert [(each["from_step"], each["step"], len(each["ranks"])) for each in launches] == [
        (0, 1, 1),
        (1, 140, 1),
        (130, 140, 2),
    ]
    assert launches[0]["job"] == "77"
    assert launches[0]["outcome"].startswith("stopped, since the job's time limit")
    ranks = launches[2]["ranks"]
    tokens = sum(line["tokens"] for line in read_metrics(restarted)[130:])
    examples = 19  # each one's last token is only predicted
    assert sum(rank["tokens"] for rank in ranks) == tokens - examples
    assert all(seconds > 0 for rank in ranks for seconds in rank["seconds"].values())


def test_a_replaced_run_keeps_nothing_of_the_old_one(workload, restarted, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = shutil.copytree(restarted, tmp_path / "run")
    workload.train(folder, max_steps=2, overwrite=True)
    assert len(launches_of(folder)) == 1
    assert not (folder / "timeline.json").exists()
    reader = EventAccumulator(str(folder / "tensorboard"), purge_orphaned_data=False).Reload()
    assert [event.step for event in reader.Scalars("train/loss")] == [1, 2]


@pytest.mark.parametrize("rank", [0, 1])
def test_the_trace_has_each_ranks_compute_and_transfers_inside_its_steps(restarted, rank):
    events = json.loads((restarted / "timeline.json").read_text())["traceEvents"]
    name, *events = (event for event in events if event["pid"] == rank)
    assert name["args"]["name"].startswith(f"rank {rank} on ")
    steps = [event for event in events if event["name"].startswith("step ")]
    assert [step["name"] for step in steps] == ["step 131", "step 132", "step 133"]
    for step in steps:
        inside = [each for each in events if 0 <= each["ts"] - step["ts"] <= step["dur"]]
        assert {each["cat"] for each in inside} >= {"forward", "backward", "update", "waiting"}
        assert any(each["name"].startswith("reduce-scatter block 0: grads") for each in inside)
        sent = {each["id2"]["local"]: each for each in inside if each["ph"] == "b"}
        ended = {each["id2"]["local"]: each for each in inside if each["ph"] == "e"}
        assert {each["name"] for each in sent.values()} >= {"an all-gather", "a reduce-scatter"}
        assert all(ended[key]["ts"] >= each["ts"] for key, each in sent.items())
        assert all(each["args"]["bytes"] > 0 for each in sent.values())


def test_the_report_shows_the_run_and_needs_no_other_file(restarted):
    import numpy

    page = Page(restarted)
    steps = read_metrics(restarted)
    assert {"Training has finished. ", "140 of 140", f"{steps[-1]['loss']:.4f}"} <= set(page.texts)
    for line, key in zip(page.lines(), ("loss", "learning_rate", "grad_norm"), strict=False):
        heights = [y for _, y in line]
        assert numpy.corrcoef(heights, [step[key] for step in steps])[0, 1] < -0.9999
    assert len(page.lines()) == 5
    assert len(page.of_class("restart")) == 2 * 5
    assert len(page.of_class("bar")) == 2
    assert not {"src", "href"} & {name for _, attributes in page.tags for name in attributes}


def test_markup_from_any_file_stays_text(restarted, tmp_path):
    folder = shutil.copytree(restarted, tmp_path / "<i>run")
    for suffix, rouge in (("", 41.5), ("-before", 17.25)):
        (folder / f"eval{suffix}.json").write_text(json.dumps({"model": MARKUP, "rouge1": rouge}))
        line = {"prediction": MARKUP + suffix, "reference": "2 < 3"}
        write_lines(folder / f"predictions{suffix}.jsonl", [line] * 500)
    (folder / "recipe.toml").write_bytes(MARKUP.encode() + b"\xff")
    launches = (folder / "launches.json").read_text()
    (folder / "launches.json").write_text(launches.replace('"host": "', '"host": "<i>'))
    page = Page(folder)
    assert not {tag for tag, _ in page.tags} & {"script", "img", "i"}
    assert page.texts.count(MARKUP) == page.texts.count(MARKUP + "-before") == 10
    assert {"<i>run", "2 < 3", "41.50", "17.25", MARKUP + "\ufffd"} <= set(page.texts)


def test_a_long_running_job_with_damaged_files_gets_a_small_page(tmp_path):
    generator = random.Random(0)
    losses = (generator.choice([None, generator.random()]) for _ in range(100_000))
    records = [{"step": i + 1, "loss": x, "tokens": 9, "seconds": 1} for i, x in enumerate(losses)]
    write_lines(tmp_path / "metrics.jsonl", [*records[:4], "?", *records[4:]])
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"step": 100001, "lo')
    (tmp_path / "launches.json").write_text("{")
    page = Page(tmp_path)
    assert "metrics.jsonl, line 5:" in page.result.stderr
    assert "launches.json" in page.result.stderr
    assert "100,000" in page.texts
    assert all(0 <= y <= 230 for line in page.lines() for _, y in line)
    assert (tmp_path / "report.html").stat().st_size < 50_000


@pytest.mark.parametrize("records", [[], [{"step": 0, "eval_loss": 3}], [{"step": 1, "loss": 0}]])
def test_a_job_that_has_only_begun_has_a_report(tmp_path, records):
    write_lines(tmp_path / "metrics.jsonl", records)
    page = Page(tmp_path)
    assert [tag for tag, _ in page.tags].count("svg") == len(records)
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "report.html").read_text())


def test_a_folder_without_a_run_is_refused(tmp_path):
    assert "holds no metrics.jsonl" in riata("report", run_dir=tmp_path, expect=2).stderr
    assert not list(tmp_path.iterdir())

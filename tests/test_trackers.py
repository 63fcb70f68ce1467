"""jobs/export_metrics.py, against the real libraries and with no server."""

import json
import os
import sys
from pathlib import Path

import pytest
from support import ROOT, run
from support.runs import column

EXPORT = (sys.executable, ROOT / "jobs/export_metrics.py")
RUN = ROOT / "tests/released/dataset-3/run"
PACKAGES = ROOT / "env/packages/trackers.txt"
READ_MLFLOW = """
import json, mlflow
client = mlflow.MlflowClient()
(run,) = client.search_runs(["0"])
history = sorted(client.get_metric_history(run.info.run_id, "loss"), key=lambda point: point.step)
print(json.dumps([run.data.params["dpo_beta"], [point.value for point in history]]))
"""


@pytest.fixture
def env(tmp_path):
    folder = Path(os.environ.get("RIATA_ENV_PREFIX", tmp_path)) / "trackers"
    stamp = folder / "packages.txt"
    if not stamp.exists() or stamp.read_text() != PACKAGES.read_text():
        pip = (sys.executable, "-m", "pip", "install", "--upgrade", "--no-compile")
        if (result := run(*pip, "--target", folder, "-r", PACKAGES, expect=None)).code != 0:
            required = os.environ.get("RIATA_REQUIRE_DOWNLOADS") == "1"
            (pytest.fail if required else pytest.skip)(result.stderr)
        stamp.write_text(PACKAGES.read_text())
    quiet = {"WANDB_ERROR_REPORTING": "false", "MLFLOW_DISABLE_TELEMETRY": "true"}
    return quiet | {"PYTHONPATH": folder, "HOME": tmp_path}


def test_a_run_reaches_mlflow(env, tmp_path):
    env |= {"MLFLOW_TRACKING_URI": "sqlite:///mlflow.db"}
    run(*EXPORT, "mlflow", RUN, env=env, cwd=tmp_path)
    stored = run(sys.executable, "-c", READ_MLFLOW, env=env, cwd=tmp_path).stdout
    assert json.loads(stored) == ["0.1", column(RUN, "loss")]


def test_a_run_reaches_an_offline_folder_of_wandb(env, tmp_path):
    run(*EXPORT, "wandb", RUN, env=env | {"WANDB_MODE": "offline"}, cwd=tmp_path)
    (file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    stored = file.read_bytes()
    assert b"dpo_beta" in stored
    assert all(repr(loss).encode() in stored for loss in column(RUN, "loss"))

"""Copies runs into Weights & Biases or MLflow: python export_metrics.py wandb|mlflow RUN...

Each library's own variables say where to. It needs only that library, and none of Riata.
"""

import importlib
import json
import sys
from pathlib import Path
from typing import Any

Figures = dict[str, float]


def read_run(folder: Path) -> tuple[dict[str, str], dict[int, Figures]]:
    """Its settings, and its figures by step."""
    if not (folder / "metrics.jsonl").exists():
        sys.exit(f"riata: error: {folder} has no metrics.jsonl; name a run that has begun")
    settings: dict[str, str] = {}
    if (folder / "run.json").exists():
        record = json.loads((folder / "run.json").read_text(encoding="utf-8"))
        settings = record["dataset_settings"] | record["settings"]
    steps: dict[int, Figures] = {}
    *lines, _being_written = (folder / "metrics.jsonl").read_text(encoding="utf-8").split("\n")
    for line in map(json.loads, lines):
        figures = steps.setdefault(line.pop("step"), {})
        figures |= {key: value for key, value in line.items() if isinstance(value, (int, float))}
    given = {key.replace("'", ""): value for key, value in settings.items() if value != "unset"}
    return given, steps


def to_wandb(wandb: Any, folder: Path) -> None:
    settings, steps = read_run(folder)
    with wandb.init(name=folder.name, config=settings) as run:
        for step, figures in steps.items():
            run.log(figures, step=step)


def to_mlflow(mlflow: Any, folder: Path) -> None:
    settings, steps = read_run(folder)
    with mlflow.start_run(run_name=folder.name):
        mlflow.log_params(settings)
        for step, figures in steps.items():
            mlflow.log_metrics(figures, step=step)


if __name__ == "__main__":
    exporters = {"wandb": to_wandb, "mlflow": to_mlflow}
    if len(sys.argv) < 3 or sys.argv[1] not in exporters:
        sys.exit(__doc__)
    for name in sys.argv[2:]:
        exporters[sys.argv[1]](importlib.import_module(sys.argv[1]), Path(name).resolve())

"""The best model and early stopping, as Trainer decides them, also across a resume."""

import types

import pytest
from support import read_metrics, reference, riata, sample_lines
from support.faults import rewind, saved_steps
from support.runs import Workload, column, gathered_model

# So few examples, learnt so fast, that the held-out loss soon rises again.
OVERFIT = {"batch_size": 4, "epochs": 30, "learning_rate": 3e-2, "lr_scheduler": "constant"}
BY_EPOCH = {"eval_strategy": "epoch", "save_strategy": "epoch", "load_best_model_at_end": True}


@pytest.fixture(scope="module")
def few(tiny_gpt2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    return Workload.make(tiny_gpt2, folder, sample_lines(10, seed=1), sample_lines(11, seed=2))


@pytest.fixture(scope="module")
def curve(few, tmp_path_factory):
    """The held-out loss after each epoch of the whole run, by step."""
    folder = tmp_path_factory.mktemp("whole")
    few.train(folder, eval_strategy="epoch", **OVERFIT)
    losses = {line["step"]: line["eval_loss"] for line in read_metrics(folder, "eval_loss")}
    assert list(losses) == list(range(0, 91, 3))
    return {step: loss for step, loss in losses.items() if step > 0}


def trainers_choice(curve, patience, threshold=0.0, greater=False):
    """The step at which Trainer's callback stops, and the best until then."""
    from transformers import EarlyStoppingCallback

    callback = EarlyStoppingCallback(patience, threshold)
    arguments = types.SimpleNamespace(metric_for_best_model="loss", greater_is_better=greater)
    state, best = types.SimpleNamespace(best_metric=None), None
    control = types.SimpleNamespace(should_training_stop=False)
    for step, loss in curve.items():
        callback.on_evaluate(arguments, state, control, {"eval_loss": loss})
        if best is None or (loss > curve[best] if greater else loss < curve[best]):
            best, state.best_metric = step, loss
        if control.should_training_stop:
            return step, best
    raise AssertionError("the run never stalls")


@pytest.mark.parametrize(("threshold", "greater"), [(0, False), (0.1, False), (0, True)])
def test_a_run_stops_where_trainer_would_and_exports_its_best(
    few, curve, tmp_path, threshold, greater
):
    last, best = trainers_choice(curve, 3, threshold, greater)
    options = OVERFIT | BY_EPOCH | {"early_stopping_patience": 3, "keep": 3}
    options |= {"early_stopping_threshold": threshold, "greater_is_better": str(greater).lower()}
    few.train(tmp_path, **options)
    assert column(tmp_path, "step")[-1] == last
    # The count of stalls must survive.
    rewind(tmp_path, last - 3)
    assert f"resuming from step {last - 3}" in few.train(tmp_path, ranks=2, **options).output
    few.train(tmp_path, **options)
    assert read_metrics(tmp_path)[-1]["step"] == last > best
    assert best in saved_steps(tmp_path / "checkpoints")
    loss = reference.held_out_loss(gathered_model(tmp_path), few.eval_examples)
    assert loss == pytest.approx(curve[best], rel=1e-5)
    riata("report", run_dir=tmp_path)
    assert "exported" in (tmp_path / "report.html").read_text()


def test_a_choice_that_cannot_be_made_is_refused(few, tmp_path):
    for options, message in [
        ({"load_best_model_at_end": True}, "needs evaluations"),
        (BY_EPOCH | {"metric_for_best_model": "f1"}, "this run measures loss"),
    ]:
        assert message in few.train(tmp_path, expect=2, **options).stderr

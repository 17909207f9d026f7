"""A Bayesian search: trials one after another, then their table and the command for the best."""

import hashlib
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from omegaconf import DictConfig, OmegaConf
from optuna.trial import FrozenTrial, TrialState

from nlp_lstm.cli import training_run
from nlp_lstm.cli.overrides import compose
from nlp_lstm.cli.report import training_command
from nlp_lstm.cli.search_spaces import ready_space
from nlp_lstm.cli.study import Study, typed
from nlp_lstm.cli.sweeps import Interval, split_sweeps
from nlp_lstm.data.batch import Shard
from nlp_lstm.errors import UserError
from nlp_lstm.training.checkpoint import flattened
from nlp_lstm.training.console import format_number, format_table, harmless
from nlp_lstm.training.health import Diverged
from nlp_lstm.training.launch import build_trainer
from nlp_lstm.training.run_folder import RunFolder

# A fault that no change of values avoids, such as a full disk, must not use up a search.
_FAILURES_IN_A_ROW = 3
# The test split stays unseen until the best settings are trained again.
_TRIAL_SETTINGS = ("resume=true", "trainer.limit_test_batches=0", "trainer.enable_model_summary=false")
# These may differ between the processes that share a search.
_INCIDENTAL = ("run_dir", "resume", "logger.", "checkpoint.", "trainer.enable_", "trainer.log_every_n_steps")


class Search:
    """Constructing it checks the settings, prepares the data and opens the study."""

    def __init__(self, arguments: Sequence[str], conf: Path | None, only: bool) -> None:
        """With `only`, nothing varies but the arguments that have several values."""
        self._conf = conf
        fixed, swept = split_sweeps(arguments, conf)
        for key in swept.keys() & {"task", "experiment", "data", "data.val"}:
            raise UserError(
                f"A search cannot vary {key}, as the scores would not compare. Use nlp-lstm-train -m."
            )
        self._fixed = [each for each in fixed if _key(each) not in ("run_dir", "resume")]
        config = compose(fixed, conf)
        for key, values in swept.items():
            for value in (values.low, values.high) if isinstance(values, Interval) else values:
                training_run.run_settings(compose([*fixed, f"{key}={value}"], conf))
        trainer = training_run.run_settings(config).trainer
        if build_trainer(trainer).world_size > 1:
            raise UserError(
                "A trial trains on one device. To use several, start this command once for each, with "
                "CUDA_VISIBLE_DEVICES set: they share the search."
            )

        data = training_run.build(config, "data")
        data.prepare()
        if not trainer.limit_val_batches or data.evaluation_batches("val", Shard()) is None:
            raise UserError("A search needs validation data. Give data.val, or let a part be split off.")
        model = data.build_model(**training_run.plain(config)["model"])
        self._metric, direction = model.selection
        self._sign = 1 if direction == "min" else -1

        _, ready = split_sweeps([] if only else ready_space(model.name, config), conf)
        taken = set(map(_key, fixed))
        if "optimizer" in swept:  # Each then keeps its own rate.
            taken |= {key for key in ready if key.startswith("optimizer.")}
        self._space = {key: values for key, values in ready.items() if key not in taken} | swept
        if not self._space:
            raise UserError("Nothing is left to search. Give a setting several values, as in cell=lstm,gru.")

        identity: dict[str, Any] = {
            **_deciding_settings(config),
            **{key: repr(values) for key, values in self._space.items()},
            **{f"the {name}": digest for name, digest in data.fingerprint().items()},
        }
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:8]
        folder = Path(config.run_dir or f"runs/search_{model.name}_{digest}")
        self._grouping = training_run.grouping(config, folder)
        current = {
            key: OmegaConf.select(config, "model.cell" if key == "cell" else key) for key in self._space
        }
        self._study = Study(folder, self._space, direction, identity, current, config.seed)

    def run(self, trials: int) -> None:
        """Go on until the study has this many trials, not counting those that failed."""
        done = sum(trial.state in (TrialState.COMPLETE, TrialState.PRUNED) for trial in self._study.trials)
        _say(
            f"Searching for the best val/{self._metric} in {self._study.folder}: {done} of {trials} trials done"
        )
        failures = 0
        while True:
            with self._study.next_trial(trials) as trial:
                if trial is None:
                    return
                try:
                    self._run_trial(trial)
                    failures = 0
                except UserError as error:
                    self._study.finish(trial, TrialState.FAIL)
                    if (failures := failures + 1) == _FAILURES_IN_A_ROW:
                        raise UserError(f"{failures} trials in a row failed. The last: {error}") from error
                    _say(f"Trial {trial.number} failed: {error}")

    def _run_trial(self, trial: optuna.Trial) -> None:
        values = [f"{key}={value}" for key, value in self._study.values(trial).items()]
        folder = RunFolder(self._study.trial_folder(trial.number))
        _say(f"Trial {trial.number}: {' '.join(values)}")
        pruned, outcome = False, None

        def is_hopeless(scores: Sequence[float]) -> bool:
            nonlocal pruned
            reported = self._study.trials[trial.number].intermediate_values
            for number, score in enumerate(scores, 1):
                if number not in reported:  # A trial that is continued has reported some.
                    trial.report(self._sign * score, number)
            return (pruned := trial.should_prune())

        arguments = [*self._fixed, *values, *_TRIAL_SETTINGS, *self._grouping, f"run_dir={folder.path}"]
        try:
            outcome = training_run.train(compose(arguments, self._conf), is_hopeless=is_hopeless)
        except Diverged as error:
            _say(str(error))
            trial.set_user_attr("diverged", True)
            self._study.finish(trial, TrialState.PRUNED)  # The sampler learns nothing from a failed trial.
        else:
            assert outcome is not None
            score = outcome.metrics[f"val/{self._metric}"]
            trial.set_user_attr("score", score)
            trial.set_user_attr("seconds", outcome.metrics["train/seconds"])
            if pruned:
                self._study.finish(trial, TrialState.PRUNED)
            else:
                self._study.finish(trial, TrialState.COMPLETE, score)
        shutil.rmtree(folder.checkpoint.parent, ignore_errors=True)
        if outcome is not None:
            outcome.honour_signal()

    def report(self) -> None:
        def rank(trial: FrozenTrial) -> tuple[bool, float]:
            score = trial.user_attrs.get("score")
            return trial.state != TrialState.COMPLETE, float("inf") if score is None else self._sign * score

        trials = sorted(self._study.trials, key=rank)
        names = [key.removeprefix("model.").removeprefix("optimizer.") for key in self._space]
        rows = [["trial", "state", f"val/{self._metric}", "seconds", *names]]
        for trial in trials:
            notes, values = trial.user_attrs, typed(trial.params)
            state = "diverged" if "diverged" in notes else trial.state.name.lower().replace("fail", "failed")
            figures = [format_number(notes[name]) if name in notes else "" for name in ("score", "seconds")]
            rows.append([str(trial.number), state, *figures, *(values.get(key, "") for key in self._space)])
        print(harmless(format_table(rows, text_columns=2)))
        if (best := trials[0]).state != TrialState.COMPLETE:
            raise UserError("No trial has finished, so there is no best one.")
        chosen = [f"{key}={value}" for key, value in typed(best.params).items()]
        print(
            harmless(
                f"\nThe best is trial {best.number}, in {self._study.trial_folder(best.number)}. "
                f"To train it again and test it:\n  {training_command(self._conf, *self._fixed, *chosen)}"
            )
        )


def _deciding_settings(config: DictConfig) -> dict[str, str]:
    """Resolved, so that an edited recipe makes another search, as another argument does."""
    flat = flattened(training_run.plain(config))
    return {key: repr(value) for key, value in flat if not key.startswith(_INCIDENTAL)}


def _key(argument: str) -> str:
    return argument.partition("=")[0].lstrip("+")


def _say(message: str) -> None:
    print(harmless(message), file=sys.stderr)

"""An Optuna study in a folder, which a killed search continues and several searches may share."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import optuna
import sqlalchemy
from filelock import FileLock, Timeout
from optuna.trial import FrozenTrial, TrialState

from nlp_lstm.cli.sweeps import Interval, Values
from nlp_lstm.errors import UserError

_NAME = "nlp-lstm"
# Trials that are drawn at random before the sampler models the scores, and that finish before any is pruned.
_RANDOM_TRIALS, _UNPRUNED_TRIALS = 5, 3


class Study:
    """`identity` is all that the scores depend on. `first` holds the values, as typed, to try first."""

    def __init__(
        self,
        folder: Path,
        space: Mapping[str, Values],
        direction: Literal["min", "max"],
        identity: Mapping[str, Any],
        first: Mapping[str, Any],
        seed: int,
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.folder, self._space, self._seed = folder, space, seed
        file = folder.resolve() / "study.db"
        self._lock = FileLock(folder / ".lock")
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with self._lock:
                url = sqlalchemy.URL.create("sqlite", database=str(file)).render_as_string()
                self._storage = optuna.storages.RDBStorage(url)
                self._study = optuna.create_study(
                    storage=self._storage,
                    study_name=_NAME,
                    direction="minimize" if direction == "min" else "maximize",
                    pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS),
                    load_if_exists=True,
                )
                self._check_identity(identity)
                if not self._study.trials:
                    self._study.enqueue_trial(self._within_space(first))
        except (OSError, sqlalchemy.exc.DBAPIError) as error:
            raise UserError(f"Cannot use {file}: {getattr(error, 'orig', error)}") from error

    @property
    def trials(self) -> list[FrozenTrial]:
        return self._study.trials

    def trial_folder(self, number: int) -> Path:
        return self.folder / f"trial-{number:03}"

    @contextmanager
    def next_trial(self, wanted: int) -> Iterator[optuna.Trial | None]:
        """A trial whose process has died, or else a new one, or None once `wanted` have been started."""
        with self._lock:
            trial, held = self._claim(wanted)
        try:
            yield trial
        finally:
            if held is not None:
                held.release()

    def values(self, trial: optuna.Trial) -> dict[str, str]:
        """A trial that is continued gets the values that it had."""
        for key, values in self._space.items():
            if not isinstance(values, Interval):
                trial.suggest_categorical(key, values)
            elif _is_whole(values):
                trial.suggest_int(key, int(values.low), int(values.high), log=values.log)
            else:
                trial.suggest_float(key, values.low, values.high, log=values.log)
        return typed(trial.params)

    def finish(self, trial: optuna.Trial, state: TrialState, score: float | None = None) -> None:
        self._study.tell(trial, score, state)

    def _claim(self, wanted: int) -> tuple[optuna.Trial | None, FileLock | None]:
        """A trial is alive while its lock is held: the system releases that however a process ends."""
        trials = self.trials
        for running in (each for each in trials if each.state == TrialState.RUNNING):
            if held := self._hold(running.number):
                study_id = self._storage.get_study_id_from_name(_NAME)
                trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, running.number)
                if self._storage.get_trial(trial_id).state == TrialState.RUNNING:  # It may have just ended.
                    self._seed_sampler(running.number)
                    return optuna.Trial(self._study, trial_id), held
                held.release()
        started = [each for each in trials if each.state != TrialState.WAITING]
        if sum(each.state != TrialState.FAIL for each in started) >= wanted:
            return None, None
        self._seed_sampler(len(started))
        trial = self._study.ask()
        return trial, self._hold(trial.number)

    def _hold(self, number: int) -> FileLock | None:
        lock = FileLock(self.folder / ".trials" / f"{number}.lock")
        try:
            lock.acquire(timeout=0)
        except Timeout:
            return None
        return lock

    def _seed_sampler(self, number: int) -> None:
        """For each trial, as one seed for a process would draw the first trials again after a restart."""
        seed = int.from_bytes(hashlib.blake2b(f"{self._seed} {number}".encode(), digest_size=4).digest())
        self._study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)

    def _check_identity(self, identity: Mapping[str, Any]) -> None:
        saved = self._study.user_attrs.get("identity")
        if saved is None:
            self._study.set_user_attr("identity", dict(identity))
        elif changed := [key for key in {**saved, **identity} if saved.get(key) != identity.get(key)]:
            raise UserError(
                f"{self.folder} holds another search, which differs in: {', '.join(changed)}. "
                "Choose another run_dir."
            )

    def _within_space(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for key, value in settings.items():
            values = self._space[key]
            if isinstance(values, Interval):
                if isinstance(value, int | float) and values.low <= value <= values.high:
                    kept[key] = value
            elif choice := next((each for each in values if each.lower() == str(value).lower()), None):
                kept[key] = choice
        return kept


def typed(params: Mapping[str, Any]) -> dict[str, str]:
    """Rounded, so that a trial's command is short and still repeats it exactly."""
    return {
        key: str(float(f"{value:.3g}") if isinstance(value, float) else value)
        for key, value in params.items()
    }


def _is_whole(interval: Interval) -> bool:
    return isinstance(interval.low, int) and isinstance(interval.high, int)

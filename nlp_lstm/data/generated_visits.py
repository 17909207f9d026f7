"""The forecaster's demo: generated daily visits, with growth, a weekly and a yearly rhythm, and noise."""

import numpy as np

from nlp_lstm.data.sheets import Sheet, as_sheet

_DAYS = 1461
_WEEK = np.array([0.85, 0.8, 0.85, 0.95, 1.15, 1.4, 1.0])


def generate_visits() -> Sheet:
    random, days = np.random.default_rng(0), np.arange(_DAYS)
    level = (400 + 0.15 * days) * (1 + 0.2 * np.sin(2 * np.pi * days / 365.25))
    visits = level * _WEEK[days % 7] * np.exp(random.normal(0, 0.05, _DAYS))
    columns = {"date": np.datetime64("2021-01-04") + days, "visits": visits.round().astype(int)}
    return as_sheet(columns, "the generated visits")

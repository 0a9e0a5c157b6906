"""The name under which a pickled `Leaderboard` of version 0.1 knows `DataSummary`."""

from nnboost.leaderboard.data import DataSummary as Facts  # noqa: F401

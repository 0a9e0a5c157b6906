"""A fair comparison of nnboost, the tree libraries and their blend on the user's own data."""

from nnboost.leaderboard.comparison import compare

__all__ = ["compare"]

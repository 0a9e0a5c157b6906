"""The weak learners, the one loop that fits them, and its fast paths."""

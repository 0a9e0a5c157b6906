"""Learner networks, and the one loop that fits them."""

"""One run: its state, evaluation, checkpoints and process group."""

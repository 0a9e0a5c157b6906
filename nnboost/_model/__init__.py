"""A trained model: its arrays, its prediction and its file. Nothing here imports torch."""

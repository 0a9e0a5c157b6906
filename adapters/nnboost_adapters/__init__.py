"""Foreign objects in; plain arrays, dicts, bytes and scores out. Imports nothing of nnboost."""

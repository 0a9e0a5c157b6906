"""One round of gbnn, GrowNet or ResFGB. `trainer.py` says what a round does."""

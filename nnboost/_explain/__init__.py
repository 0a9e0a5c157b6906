"""What a model's reviewers ask for: attributions, effects and drift, by original column."""

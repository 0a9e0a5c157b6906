"""One round of gbnn, GrowNet or ResFGB: targets, holdouts and the choice of step."""

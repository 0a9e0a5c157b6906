"""The weak learners. `base.Learner` is all that boosting asks of one."""

"""The learner that fits small multilayer perceptrons: its architectures and its optimiser."""

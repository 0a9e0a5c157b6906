"""From a user's table to the tensors that networks read."""

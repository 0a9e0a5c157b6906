"""`gbnn` and `grownet`: the score is a constant plus the mean of several chains of networks."""

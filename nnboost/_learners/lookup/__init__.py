"""The learner that remembers exact values and small neighbourhoods, in lookup tables on grids."""

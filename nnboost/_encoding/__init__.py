"""From typed columns to the inputs of networks, in two stages of blocks.

Feature blocks give each row a few float32 *features*, about one for each column. Each member's
expansion widens them to its *inputs*. Large tables keep only the first and redo the second.
"""

"""All that opens files and pickles of older formats. It translates once, on reading.

A model file goes through `format_1`, then `format_2`, as plain JSON and arrays. A pickle finds its
classes through `paths`, and a pickled torch module is rebuilt by `torch_modules`. A renamed
record needs a line in `RECORDS`, in `columns` or `ensembles`, and any other class one in `paths`.
"""

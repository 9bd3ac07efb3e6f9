"""Find the lines of a PyTorch program that make the host wait for a GPU, with or without one.

`watcher` sees each call and operator, `rules` says which of them wait, `tally` counts those by
line, and `fake_cuda` stands in for the GPU where there is none. `search` puts them together.
"""

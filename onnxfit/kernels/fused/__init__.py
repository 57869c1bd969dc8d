"""One generated loop for each chain of element-wise nodes, with its broadcasts and sums. `fusion.py` is the entry."""

"""The uploaded graph: load it, repair it, describe it, and write results back into it."""

"""The runner with its loops, optimizers, checkpoints and run directory."""

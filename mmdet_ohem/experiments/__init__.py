"""The benchmark, the study and the demo. Only the command line imports this package."""

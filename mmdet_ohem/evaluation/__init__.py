"""Average precision, operating points, comparisons of runs, and result files for the test servers."""

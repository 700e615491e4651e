"""The dataset, its transforms and its collation. ``annotations`` reads the files."""

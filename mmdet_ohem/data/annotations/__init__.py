"""One parser per format, with shared discovery, validation and splitting. Nothing here imports torch."""

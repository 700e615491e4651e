"""The study on VOC07: which sampling strategy gives the best detector, all else being equal."""

"""The mining log and its hook, label errors, and the HTML reports."""

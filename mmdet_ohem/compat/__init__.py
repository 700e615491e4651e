"""All that exists only because of an upstream version or interface. Each module gives its reason."""

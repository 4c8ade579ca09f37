"""Finding faults in a runtime, and mending a model around them."""

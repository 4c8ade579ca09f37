"""What to find out before shipping a model: the machine, placement, speed, the best export, and what has changed."""

"""From what a worker saw to findings and placement."""

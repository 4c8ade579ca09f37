"""Finding the node at fault: replay, shrinking and reproductions."""

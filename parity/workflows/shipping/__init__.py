"""Before a release: the machine, placement, speed, and the choice of an export."""

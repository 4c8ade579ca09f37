"""Models made from a model: cut, exposed, inlined and rewritten."""

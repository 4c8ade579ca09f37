"""The steps between running a case and its result, in the order that `checker` takes them."""

"""Jobs built on the checker, one module each."""

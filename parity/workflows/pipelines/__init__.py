"""Several runs that feed each other: a user's function, text generation and .gguf models."""

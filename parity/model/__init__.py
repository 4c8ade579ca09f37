"""Reading models and tensors, making inputs, and deriving models from a model."""

"""Reading models and tensors, describing their graphs, and making inputs for them."""

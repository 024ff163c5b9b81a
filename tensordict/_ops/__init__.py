"""The methods of containers, by topic. Each class is one part of `TensorDictBase`."""

"""The private names of PyTorch's tensordict that its clients use. They are not part of our API."""

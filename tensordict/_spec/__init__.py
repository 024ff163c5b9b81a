"""`Spec`: the keys, feature shapes and dtypes of a container."""

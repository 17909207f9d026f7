"""The time loop over packed rows, matrix products and the softmax loss, for each backend."""

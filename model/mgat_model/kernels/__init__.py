"""The edge-traversal kernels of the attention operator and the loss, for each device."""

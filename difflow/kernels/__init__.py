"""From one pointwise update: an XLA step, and fused Pallas kernels for it and its derivatives."""

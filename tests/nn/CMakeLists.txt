# The ops are tested on every device, from tests/kernels.

"""Plans in use: their cache, threads and forks. It handles arrays and buffers, and never sees a Tensor."""

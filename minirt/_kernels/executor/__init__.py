"""What runs a plan: the contract of a step, row pipelines and the thread pool."""

import os

from minirt.backends.cpu import caches

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# The random cases are sized to straddle the blocks that the usual caches give, so every machine tests with those.
caches.CACHES = caches.USUAL

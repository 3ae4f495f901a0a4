"""What a model asks of the compiler."""

from minirt.compiler.pins import Pins
from minirt.core.immutable import Record
from minirt.core.limits import DEFAULT_LIMITS, Limits
from minirt.dispatch.backend import FULL, Backend
from minirt.dispatch.weight_cache import WeightCache


class Settings(Record, eq=False):
    """All the plans of one model share these."""

    backend: Backend
    threads: int
    weights: WeightCache
    pins: Pins | None = None
    precision: str = FULL
    autotune: bool = False
    limits: Limits = DEFAULT_LIMITS

"""The CPU kernels' registrations, a file for each family. Importing this package imports them all."""

from minirt.core import import_all

import_all(__name__, __path__)

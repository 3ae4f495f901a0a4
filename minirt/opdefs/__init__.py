"""What each op means: its attributes, validation, shape rule, FLOP count and NumPy reference. A file for each family.

Importing this package imports every family, which fills `OPS`.
"""

from minirt.core import import_all

import_all(__name__, __path__)

from minirt.backends.cpu import native


def use(name):
    """Switch to another build, for the plans that are made from now on."""
    native.instruction_set = name
    native.family.cache_clear()
    native.lanes.cache_clear()

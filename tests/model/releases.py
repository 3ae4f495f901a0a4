import pickle
from pathlib import Path


def released(name):
    """What the first release wrote. These files are never to be written again."""
    return pickle.loads(Path(__file__).with_name("format_1").joinpath(f"{name}.pickle").read_bytes())

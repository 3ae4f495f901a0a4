import pickle
from pathlib import Path


def released(name, version=1):
    """What a release wrote. These files are never to be written again."""
    return pickle.loads(Path(__file__).with_name(f"format_{version}").joinpath(f"{name}.pickle").read_bytes())

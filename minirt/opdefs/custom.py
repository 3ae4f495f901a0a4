"""Ops that a user has defined with `minirt.define_op`, as the importers see them."""

import dataclasses
from collections.abc import Mapping

from minirt.core.errors import ModelError, UnsupportedError
from minirt.opdefs.base import OPS, Op


class CustomOp(Op, abstract=True):
    widens = False

    @classmethod
    def with_attributes(cls, attributes: Mapping[str, object]) -> "CustomOp":
        """An attribute that the op does not name is refused, since ignoring it could give a wrong answer."""
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for name in attributes.keys() - fields.keys():
            raise UnsupportedError(f"attribute {name!r}")
        for name in fields.keys() - attributes.keys():
            if fields[name].default is dataclasses.MISSING:
                raise ModelError(f"attribute {name!r} is missing")
        return cls(**attributes)


def find_custom_op(*names: str) -> type[CustomOp] | None:
    """The first of the names that a user has defined."""
    kinds = (OPS[name] for name in names if name in OPS)
    return next((kind for kind in kinds if issubclass(kind, CustomOp)), None)

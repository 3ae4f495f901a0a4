"""Cuts a program wherever a shape depends on data that only a run can produce.

Nearly every CNN is one section. A Reshape to a computed shape starts a new one, whose plan is then specialised to
that shape's contents; an op such as NonZero, whose output size depends on its input, is a section of its own.
"""

from collections.abc import Iterable, Mapping, Sequence

from minirt.core.device import Array, on_cpu
from minirt.core.errors import InputError
from minirt.graph.program import Instruction, Program


class Section:
    def __init__(self, inputs: Iterable[str] = (), immediate: bool = False) -> None:
        self.instructions: list[Instruction] = []
        # The two dicts are ordered sets of names.
        self.inputs = dict.fromkeys(inputs)  # from the caller or from earlier sections
        self.outputs: dict[str, None] = {}
        self.deciding: set[str] = set()  # the inputs whose contents a plan is specialised to
        self.immediate = immediate  # evaluated by the references on each run, with no plan

    def inputs_from(self, values: Mapping[str, Array]) -> dict[str, Array]:
        return {name: on_cpu(values[name]) if name in self.deciding else values[name] for name in self.inputs}


def needed_instructions(program: Program, outputs: Sequence[str]) -> list[Instruction]:
    defined = {*program.constants, *(spec.name for spec in program.inputs)}
    defined.update(name for instruction in program.instructions for name in instruction.outputs if name)
    for name in outputs:
        if name not in defined:
            known = ", ".join(repr(spec.name) for spec in program.outputs)
            raise InputError(f"the model has no tensor named {name!r}; its outputs are {known}")
    needed, kept = set(outputs), []
    for instruction in reversed(program.instructions):
        if needed.intersection(instruction.outputs):
            needed.update(filter(None, instruction.inputs))
            kept.append(instruction)
    return kept[::-1]


def split_into_sections(program: Program, outputs: Sequence[str]) -> list[Section]:
    sections = [Section(spec.name for spec in program.inputs)]
    home: dict[str, Section] = {}
    known: set[str] = set()  # what the current section can work out before it runs
    for instruction in needed_instructions(program, outputs):
        section = sections[-1]
        wanted = {name for position, name in enumerate(instruction.inputs) if position in instruction.needs_data}
        too_late = any(home.get(name) is section and name not in known for name in wanted)
        if too_late or instruction.data_dependent or section.immediate:
            section, known = Section(immediate=instruction.data_dependent), set()
            sections.append(section)
        section.instructions.append(instruction)
        variables = [name for name in instruction.inputs if name and name not in program.constants]
        for name in variables:
            if home.get(name) is not section:
                import_into(section, name, home.get(name))
                if name in wanted:
                    section.deciding.add(name)
                    known.add(name)
        if instruction.reads_only_shapes or known.issuperset(variables):
            known.update(instruction.outputs)
        home.update(dict.fromkeys(filter(None, instruction.outputs), section))
    for name in outputs:
        if name not in home and name not in program.constants:
            import_into(sections[-1], name, None)
        home.get(name, sections[-1]).outputs[name] = None
    return sections


def import_into(section: Section, name: str, source: Section | None) -> None:
    section.inputs[name] = None
    if source:
        source.outputs[name] = None

"""A cell's complete inputs. If one cannot be had, the cell fails."""

from dataclasses import dataclass

from tf_factory.formats.c_headers import AddedHeaders
from tf_factory.formats.wheel import remote
from tf_factory.formats.wheel.archive import Wheel
from tf_factory.formats.wheel.inspection import planning_facts
from tf_factory.model.cell import Cell
from tf_factory.model.inputs import Inputs
from tf_factory.model.wheel import WheelFacts
from tf_factory.stages.resolve import c_headers, companions
from tf_factory.stages.resolve.companions import Companions
from tf_factory.system import digests, storage
from tf_factory.system.package_index import PackageIndex


@dataclass(frozen=True)
class Resolved:
    inputs: Inputs
    c_headers: AddedHeaders


def resolve(cell: Cell, wheel: Wheel, library: Wheel, facts: WheelFacts, index: PackageIndex) -> Resolved:
    """`library` is the wheel that libtensorflow comes from. With no Python in `facts`, only that one's needs count."""
    if (locked := cell.locked) and facts.python:
        needed = Companions(locked.companions, None, locked.addons, locked.through_extras, locked.left_out)
    elif locked:
        needed = Companions(() if cell.system_cuda else tuple(pin for pin in locked.companions if pin.holds_ptxas))
    else:
        needed = companions.for_wheel(wheel, facts, cell.system_cuda, cell.addons if facts.python else (), index)
    headers = c_headers.for_wheel(library, facts, index, cell.locked.c_headers if cell.locked else None)
    substitutes = [needed.substitute] if needed.substitute else []
    if headers.borrowed_from and not cell.locked:
        substitutes.append(f"C headers from {headers.borrowed_from}, since no source archive is within reach")
    inputs = Inputs(
        digests.origin(cell), needed.wheels, headers.digest(), tuple(substitutes),
        needed.addons, needed.through_extras, needed.left_out,
    )  # fmt: skip
    return Resolved(inputs, headers)


def without_downloading(cell: Cell, index: PackageIndex) -> Inputs:
    """What is compiled has only its origin until then."""
    if not cell.wheel:
        return Inputs(digests.origin(cell))

    def from_wheel(wheel: Wheel) -> Inputs:
        with storage.scratch("inspect") as unpacked:
            facts = planning_facts(wheel, unpacked)
        if cell.library:
            return remote.peek(cell.library, index, lambda library: resolve(cell, wheel, library, facts, index)).inputs
        return resolve(cell, wheel, wheel, facts, index).inputs

    return remote.peek(cell.wheel, index, from_wheel)

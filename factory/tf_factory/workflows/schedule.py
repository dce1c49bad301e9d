"""Says which cells are due, from the channel's records. `build` and a CI run's first job both ask here."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tf_factory.channel.channel import Channel
from tf_factory.model.cell import Cell, in_groups
from tf_factory.model.errors import FactoryError
from tf_factory.model.outcome import Outcome
from tf_factory.model.package_names import LIBRARIES_PACKAGE, PYTHON_PACKAGE
from tf_factory.model.platforms import PLATFORMS
from tf_factory.model.records import CellRecord, Records
from tf_factory.model.verification import Depth
from tf_factory.model.withdrawals import Decisions
from tf_factory.stages.verify import obstacles
from tf_factory.system import digests
from tf_factory.system.package_index import PackageIndex


@dataclass(frozen=True)
class Schedule:
    settled: list[Outcome]  # of the cells that need no build, or can have none
    groups: list[list[Cell]]


def schedule(
    cells: Sequence[Cell],
    channels: Sequence[Channel],
    index: PackageIndex,
    depth: Depth,
    from_source: bool,
    on_own_runners: bool = False,
) -> Schedule:
    """With `on_own_runners`, a Linux cell will be checked on a machine of its own platform, and not on this one."""
    planned = {cell.id for cell in cells}
    decisions = Decisions(decision for channel in channels for decision in channel.records.decisions)
    current = {channel: _current_cells(channel.records, planned) for channel in channels}

    def settle(cell: Cell) -> Outcome | None:
        if withdrawn := _withdrawn(cell, decisions):
            return withdrawn
        known = [(each, record) for each in channels if (record := each.records.cells.get(cell.id))]
        channel, record = max(known, key=lambda pair: pair[1].time, default=(None, None))
        if channel and record and _has_same_inputs(cell, record, index):
            if gone := channel.records.withdrawn_part(record):
                return Outcome.withdrawn(cell.id, gone)
            platform = PLATFORMS[cell.platform]
            host = platform if on_own_runners and platform.system == "Linux" else None
            checks = obstacles.due(depth, record.verification, platform, channel.records.facts(record), host)
            if cell.id in current[channel] and all(map(channel.holds, record.packages)) and not checks.consumers:
                return Outcome(cell.id, "up to date", record.detail)
        return None if cell.is_buildable(from_source) else Outcome.unbuildable(cell)

    settled, due = [], []
    for cell in cells:
        try:
            outcome = settle(cell)
        except FactoryError as error:
            outcome = Outcome.failed(cell.id, error)
        if outcome:
            settled.append(outcome)
        else:
            due.append(cell)
    return Schedule(settled, in_groups(due))


def _withdrawn(cell: Cell, decisions: Decisions) -> Outcome | None:
    """What can be said before anything is built."""
    if decision := decisions.against_cell(cell.id, cell.tensorflow):
        return Outcome.withdrawn(cell.id, decision.name)
    needed = [PYTHON_PACKAGE] if cell.python else []
    if PLATFORMS[cell.platform].system == "Linux":
        needed.append(LIBRARIES_PACKAGE)
    gone = next((name for name in needed if decisions.against_package(name, cell.tensorflow)), None)
    return Outcome.withdrawn(cell.id, f"{gone}={cell.tensorflow}") if gone else None


def _current_cells(records: Records, planned: Collection[str]) -> set[str]:
    """Those whose latest build is what solvers take. Two cells of one plan do not take that from each other in turn."""
    mains = {name: records.main_package(records.cells[name]) for name in records.cells.keys() & planned}
    roles = {records.packages[path].role for path in records.preferred().intersection(mains.values())}
    return {name for name, path in mains.items() if records.packages[path].role in roles}


def _has_same_inputs(cell: Cell, record: CellRecord, index: PackageIndex) -> bool:
    """Inputs that were complete stay as they were resolved, until `--refresh`. Others do not."""
    recorded = record.inputs
    if not recorded or record.factory != digests.of_factory() or recorded.origin != digests.origin(cell):
        return False
    if cell.locked:
        return cell.locked == recorded.replace(substitutes=())
    if not (recorded.substitutes or recorded.left_out or index.refresh) or not cell.wheel:
        return True
    from tf_factory.stages.resolve import inputs

    return inputs.without_downloading(cell, index) == recorded

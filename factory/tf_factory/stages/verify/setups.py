"""The environments in which a cell is checked: one for each way of installing it."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from tf_factory.model import bindings, cards
from tf_factory.model.package import BuildFacts
from tf_factory.model.package_names import PAYLOADS, PYTHON_PACKAGE
from tf_factory.model.platforms import PLATFORMS
from tf_factory.model.records import CellRecord, PackageRecord
from tf_factory.model.verification import Check, Depth
from tf_factory.stages.verify import obstacles


class Setup(NamedTuple):
    package: str  # the payload or add-on that it puts to the test
    specs: tuple[str, ...]
    consumers: tuple[str, ...]  # An add-on is its own consumer.


def of_cell(
    cell: CellRecord, packages: Mapping[str, PackageRecord], facts: BuildFacts, depth: Depth
) -> tuple[list[Setup], list[Check]]:
    """Returns those that can run here, and a result for each consumer that cannot."""
    names = {record.slot.name for record in packages.values()}
    # A binding that has a selector of its own in this cell is always checked, with that installed.
    selectors = {
        name: cards.suffixed(each.selector.name, facts.cards) for name, each in bindings.load().items() if each.selector
    }
    selectors = {name: package for name, package in selectors.items() if package in names and depth.consumers}
    wanted = bindings.for_build(depth.consumers, bool(facts.cuda))
    families = {name: bindings.load()[name].needs for name in wanted} | dict.fromkeys(selectors, "tensorflow")
    setups, checks = [], []
    for family, payload in PAYLOADS.items():
        wanted = [name for name, needs in families.items() if needs == family]
        if payload not in names:
            checks += [Check(name, "skipped", f"this build has no {family}") for name in wanted]
            continue
        runnable, not_run = obstacles.runnable(wanted, PLATFORMS[cell.platform], facts)
        checks += not_run
        if runnable:
            specs = [*_specs(family, names, facts), *(selectors[name] for name in runnable if name in selectors)]
            setups.append(Setup(payload, (*specs, *cell.install_pins), tuple(runnable)))
    addons = sorted({record.slot.name for record in packages.values() if record.companion.is_addon})
    if any(each.package == PYTHON_PACKAGE and "python" in each.consumers for each in setups):
        python = (*_specs("tensorflow", names, facts), *cell.install_pins)
        setups += [Setup(name, (*python, name), (name,)) for name in addons]
    elif "python" in depth.consumers:
        checks += [Check(name, "not run", "it needs the Python check to run") for name in addons]
    return setups, checks


def _specs(family: str, names: Collection[str], facts: BuildFacts) -> list[str]:
    if family == "libtensorflow":
        return [f"libtensorflow-{facts.flavour}"]
    python = [f"tensorflow-{facts.flavour}", "pip"]
    return python if family == "tensorflow" else [*python, family if family in names else PAYLOADS[family]]

"""Which of the vector instructions of x86-64 a build needs."""

from tf_factory.model import versions
from tf_factory.model.platforms import PLATFORMS
from tf_factory.model.resources import table


def official_floor(release: str, platform: str) -> str | None:
    floors = table("runtime")["cpu"].items() if PLATFORMS[platform].machine == "x86_64" else ()
    return max((name for name, releases in floors if versions.within(release, releases)), default=None)


def instructions(cpu: str | None) -> str | None:
    """`cpu` is an official floor, or a level or core that a matrix names."""
    if cpu in (None, *table("source")["without_avx"], *table("source")["arm_cores"]):
        return None
    has_avx2 = [name for level, names in table("source")["x86_levels"].items() if int(level) >= 3 for name in names]
    return "avx2" if cpu in ("avx2", *has_avx2) else "avx"

"""Prints the table of docs/cards.md, from what the snapshot has read in the official binaries."""

import itertools

from tf_factory.formats import snapshot
from tf_factory.model import card_support, cards, gpu_rewrite, versions
from tf_factory.model.cuda import CudaBuild

COLUMNS = ("3.5", "5.2", "6.1", "7.0", "7.5", "8.0", "8.9", "9.0", "10.0", "12.0")


def cell(build: CudaBuild, capability: str, platform: str) -> str:
    upstream, ours = (
        card_support.verdict(each, capability, platform) for each in (build, gpu_rewrite.as_packaged(build))
    )
    if not ours.least_driver:
        return "no"
    text = f"{ours.support} {versions.leading(ours.least_driver, 1)}"
    return text if upstream.least_driver == ours.least_driver else f"**{text}**"


def table(platform: str) -> list[str]:
    known = (each.facts for each in snapshot.shipped().values() if each.facts and each.facts.platform == platform)
    builds = {each.tensorflow: each.cuda for each in known if each.cuda}
    rows = {
        release: [build.minor, build.cudnn, *(cell(build, each, platform) for each in COLUMNS)]
        for release, build in sorted(builds.items(), key=lambda item: versions.parse(item[0]), reverse=True)
    }
    titles = [platform, "CUDA", "cuDNN", *(f"{cards.of(each).generation} {each}" for each in COLUMNS)]
    lines = [titles, ["---"] * len(titles)]
    for cells, same in itertools.groupby(rows, key=rows.__getitem__):
        newest, *older = same
        lines.append([f"{older[-1]} to {newest}" if older else newest, *cells])
    return [f"| {' | '.join(line)} |" for line in lines]


if __name__ == "__main__":
    print("\n".join([*table("linux-64"), "", *table("win-64")]))

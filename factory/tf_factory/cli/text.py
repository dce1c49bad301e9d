"""Results as text for people."""

from collections.abc import Iterable, Mapping, Sequence


def table(titles: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [titles, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    widths[-1] = 0
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def fields(values: Mapping[str, object]) -> str:
    def text(value: object) -> str:
        if isinstance(value, dict):
            return "; ".join(f"{key}: {text(inner)}" for key, inner in value.items() if inner)
        return " ".join(value) if isinstance(value, list) else str(value or "none")

    return table(("Fact", "Value"), ((key, text(value)) for key, value in values.items()))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"

"""Repairing and retargeting, each beside a plain build."""

from measure import heading, row, size, wheels, workplace

CARDS = ("A100", "H100", "RTX 5090")


def run(release: str, python: str) -> None:
    everything = wheels(release, "all")
    wheel, second = everything[python].stat().st_size, next(each for each in everything if each != python)
    heading(f"{release} for", "Time", "Of a plain build", "Another Python", "Download", "Of the wheel")
    plain = 0.0
    for card in ("", *CARDS):
        options = ["--compute-capabilities", card] if card else []
        with workplace() as place:
            seconds = place.build(release, python, *options).seconds
            download = size(place.channel) - size(place.channel, "tensorflow-headers-*")
            again = place.build(release, second, *options).seconds
        plain = plain or seconds
        times = [f"{seconds:.0f} s", f"{seconds / plain:.1f}x", f"{again:.0f} s"]
        row(card or "all cards", *times, f"{download / 1e6:.0f} MB", f"{download / wheel:.0%}")

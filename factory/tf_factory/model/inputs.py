"""Everything that a cell's packages are made from."""

from tf_factory.model.values import Value
from tf_factory.model.wheel import WheelPin


class Origin(Value, frozen=True):
    """The inputs that planning gives, before any wheel is opened."""

    wheel: WheelPin | None
    library: WheelPin | None = None  # a libtensorflow of the user's
    compiled_from: str | None = None  # on the source route, the digest of the source, patches and options
    system_cuda: bool = False
    retargeted_to: tuple[str, ...] = ()
    addons: tuple[str, ...] = ()  # as they were asked for


class Inputs(Value, frozen=True):
    """A lock pins these, and a cell is up to date while they equal those in its record."""

    origin: Origin
    companions: tuple[WheelPin, ...] = ()
    c_headers: str = ""  # the digest of the C headers that were added to a wheel without any
    # A substitute for what was out of reach. While there is one, each build looks for the real thing again.
    substitutes: tuple[str, ...] = ()
    addons: tuple[WheelPin, ...] = ()  # those that were asked for, and those that they need
    # A project, and a requirement that it has through an extra of another, such as `etils[epath]`.
    through_extras: tuple[tuple[str, str], ...] = ()
    left_out: tuple[tuple[str, str], ...] = ()  # an add-on, and why none of its versions fits

    @property
    def wheels(self) -> tuple[WheelPin, ...]:
        """Those beside TensorFlow's own."""
        return self.companions + self.addons

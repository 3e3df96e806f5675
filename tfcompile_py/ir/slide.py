"""The geometry of convolutions and pools."""

from typing import NamedTuple


class Slide(NamedTuple):
    """How a window moves along one axis. Output o and tap t meet at o * stride + t * dilation - before."""

    taps: int
    outputs: int
    stride: int = 1
    dilation: int = 1
    before: int = 0
    spacing: int = 1  # Input elements stand this far apart, with zeros between: a transposed convolution.

    @property
    def reach(self) -> int:
        """The distance from the first position that it reads to just past the last."""
        return (self.outputs - 1) * self.stride + (self.taps - 1) * self.dilation + 1

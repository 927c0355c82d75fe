"""Views with any strides, made on the device, inside a frame that shows stray reads and writes."""

from dataclasses import dataclass

import numpy as np

_MARGIN = 256  # elements before and after the matrix
_FILLER = 0xFF  # as a float this is a NaN, so a stray read spoils the result


@dataclass(frozen=True)
class Layout:
    column_major: bool = False
    steps: tuple[int, int] = (1, 1)  # along the slow axis and the fast one
    padding: int = 0  # elements after each run of the fast axis
    offset: int = 0

    def frame_size(self, shape):
        slow, fast = self._body(shape)
        return 2 * _MARGIN + self.offset + slow * (fast + self.padding)

    def view(self, frame, shape):
        (slow, fast), start = self._body(shape), _MARGIN + self.offset
        body = frame[start : start + slow * (fast + self.padding)].reshape(slow, fast + self.padding)
        matrix = body[:, :fast][:: self.steps[0], :: self.steps[1]]
        return matrix.T if self.column_major else matrix

    def _body(self, shape):
        slow, fast = shape[::-1] if self.column_major else shape
        return slow * abs(self.steps[0]), fast * abs(self.steps[1])


LAYOUTS = {
    "row_major": Layout(),
    "column_major": Layout(column_major=True),
    "offset_by_one": Layout(offset=1),
    "padded": Layout(padding=3),
    "padded_columns": Layout(column_major=True, padding=5, offset=3),
    "reversed": Layout(steps=(-1, -1)),
    "every_other_row": Layout(steps=(2, 1)),
    "strided": Layout(steps=(-2, 3)),
}


class Framed:
    """A copy of the host matrix `x` on a target, as `.view`."""

    def __init__(self, target, x, layout=LAYOUTS["row_major"]):
        frame = np.full(layout.frame_size(x.shape) * x.itemsize, _FILLER, np.uint8).view(x.dtype)
        layout.view(frame, x.shape)[...] = x
        self._target, self._layout, self._frame = target, layout, target.put(frame)
        self.view = layout.view(self._frame, x.shape)

    def read(self):
        """Return the matrix on the host, having checked that nothing around it was written."""
        frame = self._target.get(self._frame).copy()
        inside = self._layout.view(frame, self.view.shape)
        values = inside.copy()
        inside[...] = np.full(frame.itemsize, _FILLER, np.uint8).view(frame.dtype)
        stray_bytes = np.count_nonzero(frame.view(np.uint8) != _FILLER)
        assert stray_bytes == 0
        return values

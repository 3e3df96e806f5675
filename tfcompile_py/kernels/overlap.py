"""How far a result may lie over the image that it is made from.

On a microcontroller, convolutions and windows finish their rows in order. Rows of the image that no later window
reaches are dead, so the result can follow behind the reads.
"""

import math

import numpy as np

from tfcompile_py.ir.view import View
from tfcompile_py.kernels.convolution import Convolution
from tfcompile_py.kernels.sizes import SMALL_TILE
from tfcompile_py.kernels.window import Window


def lead(task: object, dtype: np.dtype) -> tuple[View, int] | None:
    """The image, and how many bytes before its buffer the result must begin to overwrite only what is dead."""
    if not (isinstance(task, Window) or (isinstance(task, Convolution) and task.is_planar)):
        return None
    image, down = task.image, task.slides[0]
    others = [*task.epilogue.inputs, task.weights, task.coding.scales]
    if not image.is_dense or any(other and other.buffer is image.buffer for other in others):
        return None
    batches, rows, width, channels = task.shape
    batch, y = np.divmod(np.arange(batches * rows), rows)
    top = np.clip(y * down.stride - down.before, 0, image.shape[1])
    first_read = (batch * image.shape[1] + top) * math.prod(image.shape[2:]) * image.dtype.itemsize
    beyond = SMALL_TILE - 1 if isinstance(task, Convolution) else 0  # A tile may run into the next row.
    last_written = ((batch * rows + y + 1) * width + beyond) * channels * dtype.itemsize
    return image, int((last_written - first_read).max(initial=0))

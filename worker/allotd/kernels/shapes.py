"""The table of the different requests that live tasks have. state/shapes.py owns it."""

from typing import NamedTuple

from allotd.kernels.rows import Ints


class ShapeTable(NamedTuple):
    live: Ints  # how many tasks have it
    size: Ints  # of the request, in bytes
    flags: Ints  # that its tasks enter with: see kernels/tasks.py
    serial: Ints  # no other shape has had this number, though one may have had its row
    selector: Ints  # the same for shapes that require, prefer and tolerate the same
    asks: Ints

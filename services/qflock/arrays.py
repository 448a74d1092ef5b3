"""Names for the array types that pass between the parts."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
type Weights = dict[str, Array]

"""How long a rank waits, and how it leaves its core to others meanwhile."""

import math
import operator
import os
import time
from typing import Any

from taut.errors import OptionError

LONGEST_TIMEOUT_US = 2**31 - 1
SPIN_SECONDS = 50e-6

_YIELD_SECONDS = 1e-3
_LONGEST_NAP_SECONDS = 500e-6


def seconds_of(timeout_us: Any) -> float:
    """Checks a timeout. None is infinity."""
    if timeout_us is None:
        return math.inf
    try:
        if timeout_us is not True and 1 <= operator.index(timeout_us) <= LONGEST_TIMEOUT_US:
            return int(timeout_us) * 1e-6
    except TypeError:
        pass
    raise OptionError(f"timeout_us must be None or a whole number from 1 to {LONGEST_TIMEOUT_US}, not {timeout_us!r}.")


def rest(waited: float) -> None:
    """Between two looks. Naps are a small part of the wait so far, so they add little to it."""
    if waited < _YIELD_SECONDS:
        os.sched_yield()
    else:
        time.sleep(min(waited / 32, _LONGEST_NAP_SECONDS))

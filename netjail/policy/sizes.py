"""An amount of data, as a policy spells it."""

import re
from decimal import Decimal

_UNITS = {
    **{f"{letter}B": 1000**power for power, letter in enumerate("KMGT", 1)},
    **{f"{letter}iB": 1024**power for power, letter in enumerate("KMGT", 1)},
    "B": 1,
}
_BYTES_IN = {"": 1} | {unit.lower(): size for unit, size in _UNITS.items()}
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{1,9})?)\s*([a-z]*)")


def parse_size(value: object) -> int:
    match = _SIZE.fullmatch(str(value).strip().lower())
    if match and match[2] in ("k", "m", "g", "t"):
        number, letter = match[1], match[2].upper()
        raise ValueError(
            f"tools read {letter} in different ways; write {number}{letter}B or {number}{letter}iB"
        )
    if not match or match[2] not in _BYTES_IN:
        raise ValueError("write a size, such as 10MB, 1.5GiB or a number of bytes")
    if (size := int(Decimal(match[1]) * _BYTES_IN[match[2]])) < 1:
        raise ValueError("nothing could be sent; write a larger size, or use deny")
    return size


def spelt_size(size: int) -> str:
    """In the largest unit that gives it exactly."""
    unit = max((unit for unit in _UNITS if size % _UNITS[unit] == 0), key=_UNITS.__getitem__)
    return f"{size // _UNITS[unit]}{unit}"

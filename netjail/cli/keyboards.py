"""The two ways in which `exec` takes keys from its caller's terminal, on standard input."""

import os
import termios
import tty
from contextlib import suppress
from typing import Any

END_OF_FILE = 4  # Ctrl-D
_LOCAL_MODES = 3  # their place in what termios gives
_READ_BYTES = 64 * 1024


class RawKeyboard:
    """Every key as it is pressed. The command's own terminal edits lines and sends signals."""

    def __init__(self) -> None:
        self._settings: list[Any] | None = None  # to put back, while the terminal is raw

    def take(self) -> bool:
        """Returns whether keys may be read now."""
        if self._settings is None and is_in_foreground(0):
            self._settings = termios.tcgetattr(0)
            tty.setraw(0, termios.TCSADRAIN)
        return self._settings is not None

    def give_back(self) -> None:
        settings, self._settings = self._settings, None
        if settings:
            with suppress(termios.error):  # hung up
                termios.tcsetattr(0, termios.TCSADRAIN, settings)

    def read(self) -> bytes:
        """Nothing means that the terminal has hung up."""
        return os.read(0, _READ_BYTES)


class LineKeyboard:
    """Whole lines. In a pipeline or in the background, the terminal is not ours to change."""

    def take(self) -> bool:
        with suppress(termios.error):  # hung up, or standard input is something else
            # A program that reads single keys, such as a pager, wants them all for itself.
            is_by_lines = termios.tcgetattr(0)[_LOCAL_MODES] & termios.ICANON
            return bool(is_by_lines) and not _is_in_background(0)
        return False

    def give_back(self) -> None:
        """Nothing was changed."""

    def read(self) -> bytes:
        line = os.read(0, _READ_BYTES)
        return line if line.endswith(b"\n") else line + bytes([END_OF_FILE])


def is_in_foreground(stream: int) -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(stream) == os.getpgrp()
    return False


def _is_in_background(stream: int) -> bool:
    """A terminal that is not our controlling one has neither a foreground nor a background."""
    with suppress(OSError):
        return os.tcgetpgrp(stream) != os.getpgrp()
    return False

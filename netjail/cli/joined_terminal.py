"""`exec` gives its command a new terminal, and copies between that and the caller's.

The caller's own is never handed in. It belongs to another session, so job control would not apply,
and what the command left running could read all that is typed there later.
"""

import os
import select
import signal
import termios
import tty
from contextlib import suppress
from typing import Any

from netjail.client.command import RemoteCommand
from netjail.jail.command_messages import TerminalSpec
from netjail.linux.caller import stop_self

_READ_BYTES = 64 * 1024
_MAX_LAST_READS = 64  # what the command left running may write for ever
_LOOK_AGAIN_SECONDS = 0.5  # `fg` sends no signal to a job that runs already
_END_OF_FILE = 4  # Ctrl-D
_LOCAL_MODES = 3  # their place in what termios gives


def callers_terminal() -> TerminalSpec | None:
    if not (streams := list(filter(os.isatty, (0, 1, 2)))):
        return None
    screen = _screen_among(streams)
    *modes, keys = termios.tcgetattr(screen)
    size = termios.tcgetwinsize(screen)
    if _is_in_foreground(0) and _is_in_foreground(1):
        numbers = [key if isinstance(key, int) else ord(key) for key in keys]
        return TerminalSpec(streams, size, modes, numbers, is_controlling=True)
    # The caller's terminal goes on echoing, editing and sending signals, so the new one must not.
    _, _, control_modes, _, *speeds = modes
    numbers = [_END_OF_FILE if place == termios.VEOF else 0 for place in range(len(keys))]
    modes = [0, 0, control_modes, termios.ICANON, *speeds]
    return TerminalSpec(streams, size, modes, numbers, is_controlling=False)


def _screen_among(streams: list[int]) -> int:
    return next(stream for stream in (1, 2, 0) if stream in streams)


class JoinedTerminal:
    def __init__(self, command: RemoteCommand, wanted: TerminalSpec) -> None:
        self._command = command
        self._is_controlling = wanted.is_controlling
        self._keyboard = _RawKeyboard() if wanted.is_controlling else _LineKeyboard()
        self._screen = _screen_among(wanted.streams)
        self._typed = b""
        self._has_keys = False
        self._has_input = self._has_output = True

    def __enter__(self) -> "JoinedTerminal":
        signal.signal(signal.SIGWINCH, lambda *_: self._on_resize())
        if self._is_controlling:
            signal.signal(signal.SIGTSTP, lambda *_: self._command.send_signal(signal.SIGTSTP))
        self._take_keys()
        return self

    def __exit__(self, *_: object) -> None:
        self._show_the_rest()
        self._keyboard.give_back()

    def copy_until_message(self) -> None:
        far_end, messages = self._command.terminal, self._command.socket.fileno()
        if far_end is None:
            return  # it comes with the first message
        os.set_blocking(far_end, False)
        self._pass_size_on()
        while True:
            wants_keys = self._has_input and self._take_keys() and not self._typed
            sources = [messages, *[far_end] * self._has_output, *[0] * wants_keys]
            sinks = [far_end] * bool(self._typed)
            readable, writable, _ = select.select(sources, sinks, [], _LOOK_AGAIN_SECONDS)
            if far_end in readable:
                self._show_output(far_end)
            if writable:
                self._send_keys(far_end)
            if 0 in readable and self._take_keys():
                self._read_keys()
            if messages in readable:
                return

    def pause(self) -> None:
        """The command has stopped, as by Ctrl-Z. The caller's shell must see its job do so too."""
        self._show_the_rest()
        self._keyboard.give_back()
        stop_self(with_its_job=True)
        self._take_keys()
        self._command.send_signal(signal.SIGCONT)

    def _take_keys(self) -> bool:
        had_keys, self._has_keys = self._has_keys, self._keyboard.take()
        if self._has_keys and not had_keys:  # a job in the background hears of no resize
            self._pass_size_on()
        return self._has_keys

    def _on_resize(self) -> None:
        self._pass_size_on()
        if not self._is_controlling:  # or the kernel tells the command
            self._command.send_signal(signal.SIGWINCH)

    def _pass_size_on(self) -> None:
        if self._command.terminal is not None:
            with suppress(termios.error):
                termios.tcsetwinsize(self._command.terminal, termios.tcgetwinsize(self._screen))

    def _read_keys(self) -> None:
        with suppress(OSError):
            self._typed = self._keyboard.read()
        if not self._typed:  # hung up
            self._has_input = False
            self._command.send_signal(signal.SIGHUP)

    def _send_keys(self, far_end: int) -> None:
        try:
            self._typed = self._typed[os.write(far_end, self._typed) :]
        except BlockingIOError:
            pass
        except OSError:  # nobody has the terminal open any more
            self._typed = b""

    def _show_output(self, far_end: int) -> bool:
        """Returns whether there was any."""
        try:
            output = os.read(far_end, _READ_BYTES)
        except OSError as error:
            self._has_output = isinstance(error, BlockingIOError)
            return False
        with suppress(OSError):  # hung up
            while output:
                select.select([], [self._screen], [])
                output = output[os.write(self._screen, output) :]
        return True

    def _show_the_rest(self) -> None:
        if (far_end := self._command.terminal) is not None:
            for _ in range(_MAX_LAST_READS):
                if not self._show_output(far_end):
                    return


class _RawKeyboard:
    """Every key as it is pressed. The command's own terminal edits lines and sends signals."""

    def __init__(self) -> None:
        self._settings: list[Any] | None = None  # to put back, while the terminal is raw

    def take(self) -> bool:
        """Returns whether keys may be read now."""
        if self._settings is None and _is_in_foreground(0):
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


class _LineKeyboard:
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
        return line if line.endswith(b"\n") else line + bytes([_END_OF_FILE])


def _is_in_foreground(stream: int) -> bool:
    with suppress(OSError):
        return os.tcgetpgrp(stream) == os.getpgrp()
    return False


def _is_in_background(stream: int) -> bool:
    """A terminal that is not our controlling one has neither a foreground nor a background."""
    with suppress(OSError):
        return os.tcgetpgrp(stream) != os.getpgrp()
    return False

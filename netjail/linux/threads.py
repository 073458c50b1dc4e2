"""What every thread of the supervisor does first."""

import signal


def leave_signals_to_main_thread() -> None:
    """Job control holds signals back to pass them on in order, which no other thread may undo."""
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

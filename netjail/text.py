"""Keeps text from a jail or a policy from acting on a terminal."""


def printable(text: str) -> str:
    """Spell out control characters, line breaks and invisible characters as escapes."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def quoted(text: str, limit: int = 100) -> str:
    """Quote untrusted text for a message, cut to a readable length."""
    return f'"{printable(text[:limit])}{"..." if len(text) > limit else ""}"'


def counted(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"

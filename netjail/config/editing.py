"""Adds entries to a policy's text, leaving its comments, order and line ends as they are."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from netjail.config.document import parse_document
from netjail.config.files import MAX_POLICY_CHARACTERS
from netjail.errors import PolicyError
from netjail.text import printable

_BOM = "\ufeff"


def with_entries(
    text: str, name: str, key: str, entries: Mapping[str, str], notes: Sequence[str] = ()
) -> str:
    """`entries` maps an entry, as YAML, to its comment. `notes` become comments at the end."""
    body = re.sub(r"\r\n?", "\n", text.removeprefix(_BOM))
    body += "\n" if body and not body.endswith("\n") else ""
    if entries:
        before = parse_document(body, name).data or {}
        body = _insert(body, key, dict(sorted(entries.items(), key=lambda x: _sort_key(x[0]))))
        _check(before, body, name, key, len(entries))
    body += "".join(f"# {printable(note)}\n" for note in notes)
    if len(body) > MAX_POLICY_CHARACTERS:
        raise PolicyError(
            f"{printable(name)}: it would grow past the limit of 2 MiB; "
            "move some rules to a file that it extends"
        )
    return _BOM * text.startswith(_BOM) + body.replace("\n", "\r\n" if "\r\n" in text else "\n")


def _sort_key(entry: str) -> str:
    return re.sub(r"^\W*(?:host:\s*)?\W*(?:https?://)?", "", entry.lower())


def _insert(text: str, key: str, entries: dict[str, str]) -> str:
    try:
        root = yaml.compose(text, Loader=yaml.CBaseLoader)
    except yaml.YAMLError:  # stricter than our reader, about repeated anchors for one
        return text  # which the check refuses
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    label, node = next((p for p in pairs if p[0].value.strip().lower() == key), (None, None))
    if label is None or node is None:
        indent = " " * pairs[0][0].start_mark.column if pairs else ""
        return f"{text}{indent}{key}:\n{_block(entries, indent + '  ')}"
    start, end = node.start_mark.index, node.end_mark.index
    is_list = isinstance(node, yaml.SequenceNode)
    if is_list and not node.flow_style:
        return _insert_in_block(text, node, entries)
    has_no_room_for_a_block = "#" in text[start:end] or getattr(root, "flow_style", False)
    if is_list and has_no_room_for_a_block:
        lines = "".join(f"\n  {entry},{_comment(note)}" for entry, note in entries.items())
        return f"{text[: start + 1]}{lines}\n  {text[start + 1 :]}"
    old = [text[item.start_mark.index : item.end_mark.index] for item in node.value if is_list]
    line_end = text.index("\n", end) + 1
    block = _block(dict.fromkeys(old, "") | entries, " " * (label.start_mark.column + 2))
    return text[:start].rstrip() + text[end:line_end] + block + text[line_end:]


def _insert_in_block(text: str, node: Any, entries: dict[str, str]) -> str:
    indent = " " * node.start_mark.column
    last = node.value[-1]
    while isinstance(last, yaml.CollectionNode) and not last.flow_style:
        last = last.value[-1][1] if isinstance(last, yaml.MappingNode) else last.value[-1]
    waiting, pieces, copied = list(entries), [], 0
    for item in node.value:
        spelling = _sort_key(text[item.start_mark.index : item.end_mark.index])
        due = {}
        while waiting and _sort_key(waiting[0]) < spelling:
            entry = waiting.pop(0)
            due[entry] = entries[entry]
        if due:
            at = _start_with_comments(text, text.rindex("-", 0, item.start_mark.index))
            pieces += [text[copied:at], _block(due, indent)]
            copied = at
    at = text.index("\n", last.end_mark.index) + 1
    rest = {entry: entries[entry] for entry in waiting}
    return "".join([*pieces, text[copied:at], _block(rest, indent), text[at:]])


def _start_with_comments(text: str, index: int) -> int:
    """Where this line starts, or the comments above it, which belong to it."""
    start = text.rfind("\n", 0, index) + 1
    while start and text[(above := text.rfind("\n", 0, start - 1) + 1) : start].lstrip()[:1] == "#":
        start = above
    return start


def _block(entries: Mapping[str, str], indent: str) -> str:
    return "".join(f"{indent}- {entry}{_comment(note)}\n" for entry, note in entries.items())


def _comment(note: str) -> str:
    return f"  # {printable(note)}" if note else ""


def _check(before: dict[str, Any], text: str, name: str, key: str, added: int) -> None:
    """YAML has more layouts than are handled above, so the result is read back."""
    try:
        after = parse_document(text, name).data
        old, new = before.get(key) or [], after[key]
        is_sound = before | {key: new} == after and len(new) == len(old) + added
        is_sound = is_sound and set(map(repr, old)) <= set(map(repr, new))
    except (PolicyError, KeyError, TypeError):
        is_sound = False
    if not is_sound:
        raise PolicyError(f'{printable(name)}: cannot add to it; write {key} as "- " lines')

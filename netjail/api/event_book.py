"""What a jail or one of its commands keeps of the events."""

from dataclasses import replace

from netjail.audit.events import Event, as_lost, is_refusal, is_routine_lookup

MAX_REFUSALS_KEPT = 1000  # different ones, if events are not kept


class EventBook:
    def __init__(self, keeps_events: bool) -> None:
        self.events: list[Event] = []
        self.keeps_events = keeps_events
        self._refusals: dict[Event, Event] = {}

    @property
    def blocked(self) -> list[Event]:
        return list(self._refusals.values())

    def add(self, event: Event) -> None:
        if self.keeps_events:
            self.events.append(event)
        if is_refusal(event) and not is_routine_lookup(event):
            self._count_refusal(event)

    def _count_refusal(self, event: Event) -> None:
        is_full = not self.keeps_events and len(self._refusals) >= MAX_REFUSALS_KEPT
        if is_full and _kind_of(event) not in self._refusals:
            event = as_lost(event)
        first = self._refusals.get(_kind_of(event), replace(event, count=0))
        self._refusals[_kind_of(event)] = replace(first, count=first.count + event.count)


def _kind_of(refusal: Event) -> Event:
    return replace(refusal, time="", count=0)

"""What happened: events, the log, and what the user is told.

The supervisor records and announces. `report`, `watch` and `learn` read the same events.

- An *event* is one line of the log. The *recorder* stamps it and hands it to each *listener*.
- A *violation* is a refusal that the user hears of, and that fails a CI step.
- A *tally* adds events up by destination.
"""

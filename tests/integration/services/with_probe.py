"""netjail with one more service, which uses each part of the interface. Nothing else differs."""

import sys

from netjail.cli import main
from netjail.services import SERVICES
from netjail.services.codings import CODINGS
from netjail.services.keys import Names
from netjail.services.reading import MIB
from netjail.services.service import Action, Closed, Remembered, Service, json_answer
from netjail.services.strict_json import write_json

LIMIT = 64 * MIB
FORBIDDEN = b"the crown jewels"  # as in the model test


class Probe(Service):
    keys = {"words": Names("What may be said.", example="good")}  # noqa: RUF012

    def __init__(self):
        self._learnt = Remembered(10)

    async def judge(self, request, rules):
        match request.segments:
            case ["whole"]:
                return saying((await request.json(LIMIT, CODINGS, brief=True))["word"])
            case ["start"]:
                return saying((await request.start(4)).decode())
            case ["index"]:
                return Action("index", headers={"accept": "a/b"}, on_body=self._without_bad)
            case ["deep"]:
                return await self.judge(request, rules)
            case ["moved"]:
                return Action("moved", on_head=lambda x: self._learnt.put("word", x.header("word")))
            case ["learnt"]:
                return saying(self._learnt.get("word") or "nothing")
            case ["events"]:
                return Action("events", on_event=_without_bad_event)
            case ["ask", *host]:
                response = await request.fetch("/word", 1000, host=next(iter(host), None))
                return saying((await response.body(1000)).decode())
            case ["socket"]:
                return Action("connect", on_message=_judge_message)
            case ["open"]:
                return Action("open")
            case ["open", *_]:  # for the model test
                if FORBIDDEN in await request.body(LIMIT):
                    return saying("jewels")
                return Action("pass", on_body=_read_whole)
        raise Closed("something else", "only the probe's paths are open")

    def error(self, request, message):
        return json_answer(418, {"probe": message})

    async def _without_bad(self, response):
        index = await response.json(LIMIT, depth=2)
        self._learnt.put("word", index.get("word"))
        if index["versions"].pop("bad", None) is None:
            return None
        return await write_json(index, response.pace)


def saying(word):
    return Action(f"say {word}", [{"words": word}])


async def _read_whole(response):
    return [await response.body(LIMIT)]


async def _without_bad_event(event):
    return [b"hidden"] if event.data == b"bad" else None


async def _judge_message(message):
    return saying((await message.json(brief=True))["word"])


if __name__ == "__main__":
    SERVICES["probe"] = "probe.Probe"
    sys.modules["netjail.services.probe"] = sys.modules[__name__]
    main()

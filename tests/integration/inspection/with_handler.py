"""netjail with one more handler, which refuses a request by its body. Nothing else differs."""

import asyncio

from netjail.cli import main
from netjail.policy.target import Reason, block
from netjail.relay.http.exchange import Handler
from netjail.relay.inspect import handlers
from netjail.relay.refusals import Refused

FORBIDDEN = b"the crown jewels"
LIMIT = 2_000_000


class NoJewels(Handler):
    async def on_request(self, exchange):
        if exchange.target.endswith(b"/never"):
            await asyncio.Event().wait()
        if exchange.target.endswith(b"/fails"):
            await asyncio.wait_for(asyncio.Event().wait(), 0)
        if FORBIDDEN in await exchange.body(LIMIT):
            raise Refused(exchange.destination, block(Reason.NOT_ALLOWED, detail="jewels"))


def with_ours(*arguments, handlers_for=handlers.handlers_for):
    rules, *rest = handlers_for(*arguments)
    return [rules, NoJewels(), *rest]


if __name__ == "__main__":
    handlers.handlers_for = with_ours
    main()

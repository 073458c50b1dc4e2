import asyncio

from netjail.net import poller


def test_a_short_step_waits_for_few_of_the_long_ones(monkeypatch):
    monkeypatch.setattr(poller, "_SLICE_SECONDS", -1)  # every step uses up the slice
    order = []

    async def work(queue, name, steps):
        for _ in range(steps):
            await queue.take(is_long=name == "long")
            order.append(name)

    async def main():
        queue = poller.Turns()
        cancelled = asyncio.create_task(work(queue, "long", 100))
        asyncio.get_running_loop().call_soon(cancelled.cancel)
        await asyncio.gather(*(work(queue, "long", 3) for _ in range(50)), work(queue, "short", 1))

    asyncio.run(main())
    assert order.index("short") < 4
    assert order.count("long") >= 150

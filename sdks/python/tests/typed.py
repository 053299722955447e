"""mypy checks this file, to show that a user's types reach through the SDK. Nothing runs it."""

from dataclasses import dataclass
from typing import Any

from typing_extensions import assert_type

from duely import App, AsyncClient, Client, Context

app = App("typed")


@dataclass
class Receipt:
    id: int


@app.job()
def plain(ctx: Context, cents: int) -> Receipt:
    for outcome in ctx.outcomes(str, Receipt):
        assert_type(outcome.item, str)
        assert_type(outcome.result, Receipt | None)
    for untyped in ctx.outcomes():
        print(untyped.result)
    with ctx.lock("a") as lock:
        return Receipt(lock.fencing_token)


@app.job()
async def awaited(ctx: Context) -> Receipt:
    async with ctx.lock("a") as lock:
        return Receipt(lock.fencing_token)


async def calls() -> None:
    assert_type(Client().call(plain, 1, key="a"), Receipt)
    assert_type(Client().call(awaited), Receipt)
    assert_type(Client().call("plain", returns=Receipt), Receipt)
    assert_type(Client().call("plain"), Any)
    assert_type(await AsyncClient().call(awaited), Receipt)
    app.run(slots="many")  # type: ignore[arg-type]

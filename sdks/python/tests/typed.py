"""mypy checks this file, to show that a user's types reach through the SDK. Nothing runs it."""

from dataclasses import dataclass
from typing import Any

from typing_extensions import assert_type

from duely import App, AsyncClient, AsyncContext, Client, Context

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


def pay(cents: int) -> Receipt:
    return Receipt(cents)


async def pay_async(cents: int) -> Receipt:
    return Receipt(cents)


def steps(ctx: Context) -> None:
    assert_type(ctx.step("a", pay, 1), Receipt)
    assert_type(ctx.step("a", lambda: {"id": 1}, type=Receipt), Receipt)
    assert_type(ctx.wait_for("a", type=Receipt), Receipt)
    assert_type(ctx.call("a", "plain", 1, type=Receipt), Receipt)
    ctx.sleep("a", 1)
    ctx.step("a", pay, "one")  # type: ignore[arg-type]


async def awaited_steps(ctx: AsyncContext) -> None:
    assert_type(await ctx.step("a", pay, 1), Receipt)
    assert_type(await ctx.step("a", pay_async, 1), Receipt)
    assert_type(await ctx.wait_for("a", type=Receipt), Receipt)
    child = await ctx.start("a", plain, 1)
    assert_type((await ctx.first("b", children=[child])).name, str | None)
    await child.result()
    ctx.sleep("a", 1)  # type: ignore[unused-coroutine]


async def calls() -> None:
    assert_type(Client().call(plain, 1, key="a"), Receipt)
    assert_type(Client().call(awaited), Receipt)
    assert_type(Client().call("plain", returns=Receipt), Receipt)
    assert_type(Client().call("plain"), Any)
    assert_type(await AsyncClient().call(awaited), Receipt)
    app.run(slots="many")  # type: ignore[arg-type]

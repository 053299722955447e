"""An order is charged, and invoiced once the warehouse has packed it.

If the warehouse's webhook does not come within two days, or the run is cancelled, the order is
refunded instead. As a program, this is the worker.
"""

import logging
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal

from duely import App, Client, Context, Retry, RunCancelled

TIME_TO_PACK = timedelta(days=2)
PATIENT = Retry(attempts=10, backoff="5s")

app = App("shop")
logger = logging.getLogger("shop")


@dataclass
class Order:
    id: int
    total: Decimal


@dataclass
class Charge:
    id: str
    amount: Decimal


@dataclass
class Parcel:
    tracking: str


@dataclass
class Receipt:
    status: str
    invoice: str | None = None
    tracking: str | None = None


@dataclass
class Payments:
    """Stands in for a payment service, which acts once for each idempotency key."""

    movements: dict[str, Decimal] = field(default_factory=dict)

    def move(self, amount: Decimal, key: str) -> None:
        logger.info("moving %s", amount)
        self.movements.setdefault(key, amount)


payments = Payments()


def charge(ctx: Context, order: Order) -> Charge:
    payments.move(order.total, ctx.step_key)
    return Charge(f"ch-{order.id}", order.total)


def refund(ctx: Context, paid: Charge) -> None:
    payments.move(-paid.amount, ctx.step_key)


@app.job("make-invoice", retry={"attempts": 5})
def make_invoice(ctx: Context, paid: Charge) -> str:
    return f"invoice for {paid.id}: {paid.amount}"


@app.job(params={"seconds_to_pack": str(TIME_TO_PACK.total_seconds())})
def fulfil(ctx: Context, order: Order) -> Receipt:
    paid = ctx.step("charge", charge, ctx, order, retry=PATIENT)
    try:
        parcel = ctx.wait_for("packed", timeout=float(ctx.params["seconds_to_pack"]), type=Parcel)
    except (TimeoutError, RunCancelled):
        ctx.step("refund", refund, ctx, paid, retry=PATIENT)
        return Receipt("refunded")
    invoice = ctx.call("invoice", make_invoice, paid, type=str)
    return Receipt("shipped", invoice, parcel.tracking)


def place(client: Client, order: Order) -> str:
    """The key makes this safe to repeat, and lets the webhook find the run."""
    return client.submit(fulfil, order, key=f"order-{order.id}").id


def on_packed(client: Client, order_id: int, parcel: Parcel, delivery_id: str) -> None:
    """The webhook's route calls this. A delivery that the warehouse repeats counts once."""
    client.signal_key(fulfil, f"order-{order_id}", "packed", parcel, id=delivery_id)


if __name__ == "__main__":
    app.run()

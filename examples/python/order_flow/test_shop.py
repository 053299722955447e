"""The order flow, first with no server and then on a real one."""

from datetime import timedelta
from decimal import Decimal

import pytest
import shop
from duely.testing import Workflow
from shop import Order, Parcel, Receipt, fulfil

ORDER = Order(42, Decimal("19.90"))
SHIPPED = Receipt("shipped", "invoice for ch-42: 19.90", "TR-7")


@pytest.fixture
def movements(monkeypatch):
    monkeypatch.setattr(shop, "payments", shop.Payments())
    return shop.payments.movements.values()


def test_a_packed_order_is_invoiced(movements):
    run = Workflow(fulfil, ORDER)
    run.advance(timedelta(hours=47))
    assert run.waiting_for == ["packed"]
    run.signal("packed", Parcel("TR-7"))
    assert run.result() == SHIPPED
    assert list(movements) == [ORDER.total]


def test_an_order_is_refunded_after_two_days(movements):
    run = Workflow(fulfil, ORDER)
    run.advance(timedelta(days=2))
    assert (run.state, run.result()) == ("succeeded", Receipt("refunded"))
    assert list(movements) == [ORDER.total, -ORDER.total]


def test_a_cancelled_order_is_refunded(movements):
    run = Workflow(fulfil, ORDER)
    run.cancel()
    assert run.state == "cancelled"
    assert list(movements) == [ORDER.total, -ORDER.total]


def test_the_webhook_on_a_server(duely_server, movements):
    client = duely_server.start(shop.app)
    run_id = shop.place(client, ORDER)
    for _ in range(2):
        shop.on_packed(client, ORDER.id, Parcel("TR-7"), "delivery-1")
    assert client.result(run_id, returns=Receipt, timeout=60) == SHIPPED
    assert list(movements) == [ORDER.total]


def test_the_refund_on_a_server(duely_server, movements):
    client = duely_server.start(shop.app)
    receipt = client.call(fulfil, ORDER, params={"seconds_to_pack": 0.3}, timeout=60)
    assert receipt == Receipt("refunded")
    assert list(movements) == [ORDER.total, -ORDER.total]

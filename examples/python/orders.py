"""Cancel an order after a while, unless it is paid first.

Placing an order submits a delayed run whose key names the order. Paying cancels by that key.
Both can go over gRPC, which answers, or through Kafka, which needs no master to be up.
"""

import argparse
import os
import sys
from datetime import timedelta
from typing import Protocol

import grpc
from confluent_kafka import KafkaError, KafkaException, Message, Producer
from duely.v1 import api_pb2, api_pb2_grpc, run_pb2

JOB = "expire-order"
TIMEOUT_SECONDS = 30


class Scheduler(Protocol):
    """A way to reach Duely. Each method returns a line that says what became of the request."""

    def submit(self, run: run_pb2.Submission) -> str: ...

    def cancel(self, key: run_pb2.RunKey) -> str: ...


class OverGrpc:
    """Calls any master."""

    def __init__(self, server: str, namespace: str, token: str | None) -> None:
        self._stub = api_pb2_grpc.SchedulerStub(grpc.insecure_channel(server))
        self._namespace = namespace
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()

    def submit(self, run: run_pb2.Submission) -> str:
        request = api_pb2.SubmitRequest(namespace=self._namespace, runs=[run])
        [answer] = self._stub.Submit(request, timeout=TIMEOUT_SECONDS, metadata=self._metadata).runs
        return f"{answer.id} {'known' if answer.duplicate else 'created'}"

    def cancel(self, key: run_pb2.RunKey) -> str:
        request = api_pb2.CancelRequest(namespace=self._namespace, key=key)
        answer = self._stub.Cancel(request, timeout=TIMEOUT_SECONDS, metadata=self._metadata)
        return api_pb2.CancelOutcome.Name(answer.outcome).removeprefix("CANCEL_OUTCOME_").lower()


class ThroughKafka:
    """Writes to the `submit` topic. What the leader refuses shows on the `rejects` topic."""

    def __init__(self, brokers: str, topic: str, namespace: str) -> None:
        self._producer = Producer(
            {
                "bootstrap.servers": brokers,
                "enable.idempotence": True,
                "message.timeout.ms": TIMEOUT_SECONDS * 1000,
            }
        )
        self._topic = topic
        self._namespace = namespace

    def submit(self, run: run_pb2.Submission) -> str:
        return self._send(run_pb2.SubmitMessage(namespace=self._namespace, submit=run))

    def cancel(self, key: run_pb2.RunKey) -> str:
        return self._send(run_pb2.SubmitMessage(namespace=self._namespace, cancel=key))

    def _send(self, message: run_pb2.SubmitMessage) -> str:
        errors: list[KafkaError] = []

        def delivered(error: KafkaError | None, _: Message) -> None:
            if error is not None:
                errors.append(error)

        self._producer.produce(self._topic, message.SerializeToString(), on_delivery=delivered)
        self._producer.flush()
        if errors:
            raise KafkaException(errors[0])
        return "sent"


def place(scheduler: Scheduler, order: str, time_to_pay: timedelta) -> str:
    """The key makes this safe to repeat: an order gets one run, however often it is placed."""
    run = run_pb2.Submission(job=JOB, key=f"order-{order}", params={"order": order})
    run.delay.FromTimedelta(time_to_pay)
    return scheduler.submit(run)


def pay(scheduler: Scheduler, order: str) -> str:
    """The cancel holds even if it reaches Duely before the order does."""
    return scheduler.cancel(run_pb2.RunKey(job=JOB, key=f"order-{order}"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=["place", "pay"])
    parser.add_argument("orders", nargs="+", metavar="ORDER")
    parser.add_argument("--seconds", type=float, default=1800, help="the time to pay")
    parser.add_argument("--namespace", default="default")
    parser.add_argument("--server", default="127.0.0.1:7420", help="a master's HOST:PORT")
    parser.add_argument("--kafka", metavar="BROKERS", help="go through Kafka, not to a master")
    parser.add_argument("--topic", default="duely.submit.0", help="<cluster>.submit.<partition>")
    args = parser.parse_args()

    scheduler: Scheduler
    if args.kafka:
        scheduler = ThroughKafka(args.kafka, args.topic, args.namespace)
    else:
        scheduler = OverGrpc(args.server, args.namespace, os.environ.get("DUELY_TOKEN"))
    try:
        for order in args.orders:
            if args.action == "place":
                print(place(scheduler, order, timedelta(seconds=args.seconds)))
            else:
                print(pay(scheduler, order))
    except grpc.RpcError as error:
        sys.exit(f"error: {error.details()}")
    except KafkaException as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()

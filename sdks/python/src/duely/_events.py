"""What became of an event that a client has emitted."""

from dataclasses import dataclass

from duely._runs import word
from duely.v1 import api_pb2, event_pb2


@dataclass(frozen=True)
class EventOutcome:
    """What an event did for one job: `started`, `joined`, `filtered`, `error` or `refused`.

    The first two effects have a `run_id`, and the others a `reason`.
    """

    job: str
    effect: str
    run_id: str | None
    reason: str


@dataclass(frozen=True)
class Emitted:
    """A stored event, with an outcome for each job that has its trigger.

    It is a `duplicate` if the `id` given to `emit` was known. Its own `id`, such as `e-42`, is then
    that of the earlier event, and it has no outcomes.
    """

    id: str
    duplicate: bool
    outcomes: tuple[EventOutcome, ...]

    @property
    def run_ids(self) -> list[str]:
        """The runs that it started or joined."""
        return [outcome.run_id for outcome in self.outcomes if outcome.run_id]


def emitted(answer: api_pb2.EmitResponse) -> Emitted:
    return Emitted(answer.event.id, answer.duplicate, tuple(map(_outcome, answer.event.outcomes)))


def _outcome(message: event_pb2.EventOutcome) -> EventOutcome:
    effect = word(event_pb2.EventEffect.DESCRIPTOR, "EVENT_EFFECT_", message.effect)
    return EventOutcome(message.job, effect, message.run or None, message.reason)

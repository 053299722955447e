"""The threads and tasks of one attempt, and whether all of them only wait for steps."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeAlias

from duely._errors import PermanentFailure
from duely._future import Future, completed
from duely._host import Host
from duely._steps import tasks
from duely.worker.v1 import worker_pb2 as pb

Branch: TypeAlias = "threading.Thread | asyncio.Task[object]"

# A thread or task of the handler's own that is in no step may be on its way to one, or may serve a
# library for ever. It puts a suspension off by this many seconds.
_PATIENCE = 2.0
# Lets the tasks that are ready run before they are looked at.
_SETTLING = 0.001
_DONE = completed(None)

within_step: ContextVar[tuple[Branches, str] | None] = ContextVar("duely.step", default=None)
"""The step whose function is running."""


@dataclass(eq=False, slots=True)
class Call:
    """One call of a step method, from its start until it returns, which ends its `with`."""

    branches: Branches
    lineage: tuple[Branch, ...]
    """The handler's own branch first, and last the one that makes the call."""
    is_stranger: bool
    """Nobody saw its branch start, so that may serve a pool and do unrelated work in turn."""
    knows_of_cancel: bool
    names: Set[str] = frozenset()
    """Of the steps that it has begun."""

    def __enter__(self) -> Call:
        return self

    def __exit__(self, *_: object) -> None:
        self.branches.end(self)

    @property
    def branch(self) -> Branch:
        return self.lineage[-1]


class Branches:
    def __init__(self, host: Host, loop: asyncio.AbstractEventLoop | None) -> None:
        self._host = host
        self._loop = loop
        self._mutex = threading.RLock()
        self.root = self._current()
        self.is_closed = False
        self._lineages: dict[Branch, tuple[Branch, ...]] = {self.root: (self.root,)}
        self._strangers: set[Branch] = set()
        # Each running branch of a `gather`, and the branch that waits for it.
        self._gathered: dict[Branch, Branch] = {}
        self._know_of_cancel: set[Branch] = set()
        self._names: set[str] = set()
        self._busy: set[Call] = set()
        self._blocked: dict[Call, pb.StepRecord] = {}
        self._declared: tuple[Mapping[str, int], float] = ({}, 0)
        self._review_is_due = False
        self._drained: Future[None] | None = None

    def calling(self) -> Call:
        branch = self._current()
        with self._mutex:
            call = Call(self, self._lineage(branch), branch in self._strangers, self._knows(branch))
            self._busy.add(call)
            self._changed()
        return call

    def reserve(self, call: Call, names: Set[str]) -> None:
        with self._mutex:
            if taken := self._names & names:
                cause = "steps that run at the same time need different names"
                raise PermanentFailure(f"the step {min(taken)} has begun already: {cause}")
            self._names |= names
            call.names = names

    def end(self, call: Call) -> None:
        with self._mutex:
            self._names -= call.names
            self._busy.discard(call)
            self._changed()

    @contextmanager
    def blocked(self, call: Call, record: pb.StepRecord) -> Iterator[None]:
        with self._mutex:
            self._busy.discard(call)
            self._blocked[call] = record
            self._changed()
        try:
            yield
        finally:
            with self._mutex:
                del self._blocked[call]
                self._busy.add(call)
                self._changed()

    def tell_of_cancel(self, call: Call) -> None:
        """The cancellation rises to the branches that started this one, but not to its siblings."""
        with self._mutex:
            self._know_of_cancel.update(call.lineage)

    def add_task(self, task: asyncio.Task[object]) -> None:
        if within_step.get() is None and not self.is_closed:
            with self._mutex:
                self._add(task)
            task.add_done_callback(self.remove)

    def add_gathered(self, branches: Sequence[Branch]) -> None:
        """The current branch does nothing until each of these has been removed."""
        with self._mutex:
            for branch in branches:
                self._add(branch)
                self._gathered[branch] = self._current()

    def remove(self, branch: Branch) -> None:
        with self._mutex:
            self._lineages.pop(branch, None)
            self._gathered.pop(branch, None)
            self._changed()

    def close(self) -> Future[None]:
        """The handler has ended. The future is done when no call runs a function or reports."""
        with self._mutex:
            self.is_closed = True
            self._changed()
            if not self._busy:
                return _DONE
            self._drained = Future()
            return self._drained

    def cancel_tasks(self) -> None:
        """Cancels the tasks that the handler has left within a step."""
        with self._mutex:
            branches = [call.branch for call in (*self._busy, *self._blocked)]
        for branch in branches:
            if isinstance(branch, asyncio.Task):
                tasks.cancel_once(branch)

    def _current(self) -> Branch:
        task = tasks.current() if self._loop else None
        return task or threading.current_thread()

    def _lineage(self, branch: Branch) -> tuple[Branch, ...]:
        if branch not in self._lineages:
            self._lineages[branch] = (self.root, branch)
            self._strangers.add(branch)
        return self._lineages[branch]

    def _knows(self, branch: Branch) -> bool:
        return (self.root if branch in self._strangers else branch) in self._know_of_cancel

    def _add(self, branch: Branch) -> None:
        parent = self._current()
        self._lineages[branch] = (*self._lineage(parent), branch)
        if self._knows(parent):
            self._know_of_cancel.add(branch)

    def _changed(self) -> None:
        if self._drained is not None and not self._busy:
            drained, self._drained = self._drained, None
            drained.set_result(None)
        if not self._blocked and not self._declared[0]:
            return
        if self._loop is None or self._busy or not self._blocked or self.is_closed:
            self._review()
        elif not self._review_is_due:
            self._review_is_due = True
            self._loop.call_soon_threadsafe(self._loop.call_later, _SETTLING, self._review)

    def _review(self) -> None:
        with self._mutex:
            self._review_is_due = False
            idleness = self._idleness()
            if idleness != self._declared:
                self._declared = idleness
                self._host.set_idle(*idleness)

    def _idleness(self) -> tuple[Mapping[str, int], float]:
        if self._busy or not self._blocked or self.is_closed:
            return {}, 0
        blocked = {call.branch for call in self._blocked}
        working = self._lineages.keys() - blocked - set(self._gathered.values())
        working = {branch for branch in working if _may_be_working(branch)}
        # With a blocked branch of the handler's own, a gathered one may just be waiting for that.
        is_certain = blocked <= {self.root, *self._gathered}
        if is_certain and not working.isdisjoint(self._gathered):
            return {}, 0
        awaited = {record.name: record.revision for record in self._blocked.values()}
        return awaited, _PATIENCE if working else 0


def _may_be_working(branch: Branch) -> bool:
    if isinstance(branch, threading.Thread):
        return branch.ident is None or branch.is_alive()
    return not branch.done() and not tasks.is_joining(branch)

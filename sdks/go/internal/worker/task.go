package worker

import (
	"fmt"
	"slices"
	"time"

	"duely.invalid/duely/internal/attempt"
	pb "duely.invalid/duely/internal/workerpb"
)

const (
	lostGrace = 100 * time.Millisecond
	// killWait is for how long a handler may outlast its grace before it is reported all the same.
	killWait = 2 * time.Second
)

// A task is what the ledger knows of one running attempt.
type task struct {
	start    *pb.Start
	fastOnly bool
	attempt  *attempt.Attempt

	// began is zero until the handler's first line.
	began, active time.Time
	output        output
	// inLine is set while it is in the ledger's logging.
	inLine   bool
	progress *pb.Progress
	// checkpoint is the latest one that is not yet in a report.
	checkpoint       string
	checkpointReport uint64
	locks            []*namedLock
	itemsCommitted   chan struct{}

	// ending is set once it is stopped.
	ending pb.Ending
	why    string
	killAt time.Time
	// outcome is set when the handler has ended, and is reported after the last piece of the log.
	outcome *pb.Outcome
}

// A namedLock is one that the handler holds, or waits for while it has no token.
type namedLock struct {
	id       uint64
	name     string
	token    uint64
	refusal  string
	answered chan struct{}
}

func (t *task) logAttrs() []any {
	return []any{"job", t.start.Job, "run", t.start.RunId, "task", t.start.Task}
}

func (t *task) listedLocks() []*pb.Lock {
	claim := t.start.Claim
	var listed []*pb.Lock
	for _, lock := range t.locks {
		listed = append(listed, &pb.Lock{Id: lock.id, Claim: claim, Name: lock.name, FencingToken: lock.token})
	}
	if t.start.Lock != "" {
		listed = append(listed, &pb.Lock{Id: claim, Claim: claim, Name: t.start.Lock, FencingToken: t.start.FencingToken})
	}
	return listed
}

func (t *task) holdsLock() bool {
	return t.start.Lock != "" || slices.ContainsFunc(t.locks, func(lock *namedLock) bool { return lock.token != 0 })
}

func (t *task) write(text string, now time.Time) {
	if t.outcome == nil {
		t.active = now
		t.output.write([]byte(text))
	}
}

func micros(count int64) time.Duration { return time.Duration(count) * time.Microsecond }

// begin says whether the handler's first line may run.
func (l *ledger) begin(t *task, now time.Time) bool {
	l.check(t, now)
	if t.outcome != nil {
		return false
	}
	t.began, t.active = now, now
	return true
}

// check stops an attempt that is past a deadline.
func (l *ledger) check(t *task, now time.Time) {
	start := t.start
	if !t.began.IsZero() {
		if start.TimeoutUs > 0 && (now.Sub(t.began)-t.attempt.Steps.IdleTime(now)).Microseconds() >= start.TimeoutUs {
			l.stop(t, pb.Ending_ENDING_TIMED_OUT, "", now)
		}
		if start.StallTimeoutUs > 0 && now.Sub(t.active).Microseconds() >= start.StallTimeoutUs {
			l.stop(t, pb.Ending_ENDING_STALLED, "", now)
		}
	}
	if now.Sub(l.alive).Microseconds() >= start.MaxSilenceUs {
		l.stop(t, pb.Ending_ENDING_LOST, fmt.Sprint("no master confirmed a heartbeat for ", micros(start.MaxSilenceUs)), now)
	}
	if t.holdsLock() && now.Sub(l.locked).Microseconds() >= start.MaxLockSilenceUs {
		l.stop(t, pb.Ending_ENDING_LOST, fmt.Sprint("no master confirmed its lock for ", micros(start.MaxLockSilenceUs)), now)
	}
}

func (l *ledger) stop(t *task, ending pb.Ending, why string, now time.Time) {
	if t.outcome != nil {
		return
	}
	grace := l.killGrace
	if ending == pb.Ending_ENDING_LOST {
		grace = min(grace, lostGrace)
	}
	// A later reason does not change the ending, but may shorten the grace.
	if killAt := now.Add(grace); t.killAt.IsZero() || killAt.Before(t.killAt) {
		t.killAt = killAt
	}
	if t.ending != pb.Ending_ENDING_UNSPECIFIED {
		return
	}
	t.ending, t.why = ending, why
	t.attempt.Stop(ending)
	if t.began.IsZero() {
		if ending != pb.Ending_ENDING_CANCELLED {
			t.ending, t.why = pb.Ending_ENDING_HANDED_BACK, ""
		}
		l.finish(t, nil, now)
	} else if why != "" {
		l.logger.Warn("stopping an attempt, because "+why, t.logAttrs()...)
		t.write("[duely: stopping, because "+why+"]\n", now)
	}
}

// enforceStop deals with a handler that goes on after its stop. Go cannot kill a goroutine.
func (l *ledger) enforceStop(t *task, now time.Time) {
	if t.killAt.IsZero() || now.Before(t.killAt) {
		return
	}
	t.attempt.Steps.Kill()
	if now.Sub(t.killAt) >= killWait {
		const text = "the handler did not return when its context ended, and was left running"
		l.logger.Warn(text, t.logAttrs()...)
		t.write("[duely: "+text+"]\n", now)
		l.finish(t, nil, now)
	}
}

// finish takes the handler's outcome, which a stop replaces. Only the first call counts.
func (l *ledger) finish(t *task, outcome *pb.Outcome, now time.Time) {
	if t.outcome != nil {
		return
	}
	if t.ending != pb.Ending_ENDING_UNSPECIFIED {
		outcome = &pb.Outcome{Ending: t.ending, Error: t.why}
	}
	if !t.began.IsZero() {
		outcome.StartedUs, outcome.EndedUs = t.began.UnixMicro(), now.UnixMicro()
	}
	outcome.Steps = t.attempt.Steps.Summary(outcome.Ending)
	outcome.LogCut = t.output.leftOut > 0
	t.outcome = outcome
	t.attempt.End()
	l.reportCheckpoint(t)
	t.output.close()
	if t.output.hasNews() {
		// The slot stays taken meanwhile, which bounds the logs that wait for a stream.
		l.queueLog(t)
	} else {
		l.reportOutcome(t)
	}
}

func (l *ledger) reportOutcome(t *task) {
	delete(l.running, t.start.Claim)
	l.report(&pb.Report{Claim: t.start.Claim, Kind: &pb.Report_Outcome{Outcome: t.outcome}})
	l.free = append(l.free, t.fastOnly)
	l.claim()
}

func (l *ledger) reportCheckpoint(t *task) {
	if t.checkpoint != "" {
		l.forget(t.checkpointReport)
		t.checkpointReport = l.report(&pb.Report{Claim: t.start.Claim, Kind: &pb.Report_Checkpoint{Checkpoint: t.checkpoint}})
		t.checkpoint = ""
	}
}

func (l *ledger) acquire(t *task, name string) *namedLock {
	lock := &namedLock{id: l.nextID(), name: name, answered: make(chan struct{})}
	t.locks = append(t.locks, lock)
	l.heartbeatNow()
	return lock
}

func (l *ledger) release(t *task, lock *namedLock) {
	if i := slices.Index(t.locks, lock); i >= 0 {
		t.locks = slices.Delete(t.locks, i, i+1)
		l.heartbeatNow()
	}
}

func (l *ledger) answerLock(answer *pb.LockAnswer, now time.Time) {
	for _, t := range l.running {
		for _, lock := range t.locks {
			if lock.id != answer.Id || lock.token != 0 {
				continue
			}
			lock.token, lock.refusal = answer.FencingToken, answer.Error
			if lock.token == 0 {
				l.release(t, lock)
			}
			l.check(t, now)
			close(lock.answered)
			return
		}
	}
}

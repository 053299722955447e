package worker

import (
	"log/slog"
	"maps"
	"slices"
	"time"

	pb "duely.invalid/duely/internal/workerpb"
)

const (
	heartbeatInterval = 500 * time.Millisecond
	// An ack for an older heartbeat than this is passed over.
	ackWait = time.Minute
	// The logs of one message stop at the piece that passes this, and so stay within 256 KiB.
	logBytes = 192 << 10
)

// A ledger holds the protocol's rules for slots, claims and heartbeats. It does no I/O but log, and
// reads no clock. Its user holds one mutex around every call.
type ledger struct {
	outbox
	running  map[uint64]*task
	draining bool
	// leaving is set once all that is left to say is goodbye.
	leaving bool

	logger    *slog.Logger
	killGrace time.Duration
	// launch makes the task's attempt, and runs its handler on another goroutine.
	launch func(*task)

	slots int
	// surplus is how many ordinary slots go as they come free, after the worker has been lowered.
	surplus int
	// For each free slot, and each open claim: whether it is for the fast lane only.
	free    []bool
	open    map[uint64]bool
	started map[uint64]bool
	// logging lists the tasks that have a piece of log to send.
	logging []*task

	heartbeats    map[uint64]time.Time
	nextHeartbeat time.Time
	alive, locked time.Time
}

func newLedger(slots, fastSlots int, killGrace time.Duration, logger *slog.Logger, launch func(*task)) *ledger {
	free := make([]bool, slots)
	for i := range fastSlots {
		free[i] = true
	}
	return &ledger{
		outbox:     outbox{reports: map[uint64]entry{}},
		running:    map[uint64]*task{},
		logger:     logger,
		killGrace:  killGrace,
		launch:     launch,
		slots:      slots,
		free:       free,
		open:       map[uint64]bool{},
		started:    map[uint64]bool{},
		heartbeats: map[uint64]time.Time{},
	}
}

func (l *ledger) heartbeatNow() { l.nextHeartbeat = time.Time{} }

func (l *ledger) hasNews(now time.Time) bool {
	return len(l.ready) > 0 || l.welcomed && len(l.logging) > 0 || !now.Before(l.nextHeartbeat) || l.leaving
}

// take gives what to send next, in order. After the last, nothing may be sent.
func (l *ledger) take(now time.Time) (messages []*pb.WorkerMessage, last bool) {
	messages = l.outbox.take()
	// A heartbeat describes the worker after all that was sent before it, so it never overtakes.
	if len(l.ready) > 0 {
		return messages, false
	}
	if l.leaving {
		return append(messages, &pb.WorkerMessage{Kind: &pb.WorkerMessage_Goodbye{Goodbye: &pb.Goodbye{}}}), true
	}
	if !now.Before(l.nextHeartbeat) {
		messages = append(messages, l.heartbeat(now))
	}
	for room := logBytes; l.welcomed && len(l.logging) > 0 && room > 0; {
		t := l.logging[0]
		l.logging, t.inLine = l.logging[1:], false
		piece := t.output.take(t.start.Token)
		messages = append(messages, &pb.WorkerMessage{Kind: &pb.WorkerMessage_Log{Log: piece}})
		room -= len(piece.Data)
		if piece.Last {
			l.reportOutcome(t)
		} else {
			l.queueLog(t)
		}
	}
	return append(messages, l.outbox.take()...), false
}

func (l *ledger) receive(message *pb.ServerMessage, now time.Time) {
	switch kind := message.Kind.(type) {
	case *pb.ServerMessage_Welcome:
		l.send(l.heartbeat(now))
		l.welcome()
		for _, id := range slices.Sorted(maps.Keys(l.open)) {
			l.sendClaim(id)
		}
		l.claim()
	case *pb.ServerMessage_Start:
		l.start(kind.Start, now)
	case *pb.ServerMessage_Committed:
		l.committed(kind.Committed)
	case *pb.ServerMessage_Ack:
		l.ack(kind.Ack, now)
	case *pb.ServerMessage_Refused:
		// The next tick claims the slot again, so that refusals cannot make a busy loop.
		if fastOnly, ok := l.open[kind.Refused]; ok {
			delete(l.open, kind.Refused)
			l.free = append(l.free, fastOnly)
		}
	case *pb.ServerMessage_Stop:
		if t := l.running[kind.Stop.Claim]; t != nil {
			why := ""
			if kind.Stop.Ending == pb.Ending_ENDING_LOST {
				why = "its lock was lost"
			}
			l.stop(t, kind.Stop.Ending, why, now)
		}
	case *pb.ServerMessage_Slots:
		more := int(kind.Slots) - l.slots
		l.free = append(l.free, make([]bool, max(more, 0))...)
		l.slots, l.surplus = int(kind.Slots), l.surplus+max(-more, 0)
	case *pb.ServerMessage_Lock:
		l.answerLock(kind.Lock, now)
	case *pb.ServerMessage_Step:
		if t := l.running[kind.Step.Claim]; t != nil {
			t.active = now
			t.attempt.Steps.Update(kind.Step.Step)
		}
	}
}

func (l *ledger) tick(now time.Time) {
	for _, t := range l.running {
		l.check(t, now)
		if t.outcome == nil {
			l.reportCheckpoint(t)
			l.queueLog(t)
			l.enforceStop(t, now)
		}
	}
	maps.DeleteFunc(l.heartbeats, func(_ uint64, sent time.Time) bool { return now.Sub(sent) > ackWait })
	l.claim()
}

func (l *ledger) queueLog(t *task) {
	if !t.inLine && t.output.hasNews() {
		l.logging, t.inLine = append(l.logging, t), true
	}
}

func (l *ledger) claim() {
	for len(l.free) > 0 && l.welcomed && !l.draining && l.reportBytes <= maxUncommittedBytes {
		fastOnly := l.free[len(l.free)-1]
		l.free = l.free[:len(l.free)-1]
		if l.surplus > 0 && !fastOnly {
			l.surplus--
			continue
		}
		id := l.nextID()
		l.open[id] = fastOnly
		l.sendClaim(id)
	}
}

func (l *ledger) sendClaim(id uint64) {
	l.send(&pb.WorkerMessage{Kind: &pb.WorkerMessage_Claim{Claim: &pb.Claim{Id: id, FastOnly: l.open[id]}}})
}

func (l *ledger) heartbeat(now time.Time) *pb.WorkerMessage {
	heartbeat := &pb.Heartbeat{
		Id:       l.nextID(),
		TimeUs:   now.UnixMicro(),
		Open:     slices.Sorted(maps.Keys(l.open)),
		Started:  slices.Sorted(maps.Keys(l.started)),
		Draining: l.draining,
	}
	for _, t := range l.running {
		heartbeat.Locks = append(heartbeat.Locks, t.listedLocks()...)
		if t.progress != nil {
			heartbeat.Progress = append(heartbeat.Progress, t.progress)
		}
	}
	l.heartbeats[heartbeat.Id] = now
	l.nextHeartbeat = now.Add(heartbeatInterval)
	return &pb.WorkerMessage{Kind: &pb.WorkerMessage_Heartbeat{Heartbeat: heartbeat}}
}

func (l *ledger) start(start *pb.Start, now time.Time) {
	fastOnly, ok := l.open[start.Claim]
	if !ok {
		return
	}
	delete(l.open, start.Claim)
	t := &task{start: start, fastOnly: fastOnly}
	l.running[start.Claim], l.started[start.Claim] = t, true
	l.launch(t)
	if l.draining {
		l.stop(t, pb.Ending_ENDING_HANDED_BACK, "", now)
	}
}

func (l *ledger) committed(id uint64) {
	report := l.forget(id)
	if report.GetOutcome() != nil {
		delete(l.started, report.Claim)
	}
	if t := l.running[report.GetClaim()]; t != nil && report.GetItems() != nil {
		close(t.itemsCommitted)
	}
}

func (l *ledger) ack(ack *pb.Ack, now time.Time) {
	// First, so that a late ack revives nothing.
	for _, t := range l.running {
		l.check(t, now)
	}
	sent := l.heartbeats[ack.Heartbeat]
	if sent.After(l.alive) {
		l.alive = sent
	}
	if ack.Locks && sent.After(l.locked) {
		l.locked = sent
	}
}

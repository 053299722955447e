// Package steps is an attempt's side of durable steps: it keeps the server's records of them, and
// decides when the handler gives its slot back. docs/worker-protocol.md has the rules.
package steps

import (
	"context"
	"slices"
	"sync"
	"time"

	"duely.invalid/duely/duelypb"
	pb "duely.invalid/duely/internal/workerpb"
)

// Host leads to the server. A journal never calls it while it holds its own mutex.
type Host interface {
	// ReportStep sends a report, which [Journal.Update] answers.
	ReportStep(*pb.StepReport)
	// Stop stops the attempt, and so ends its context.
	Stop(ending pb.Ending, why string)
}

// Journal holds the steps of one attempt. It is safe for concurrent use.
type Journal struct {
	host Host
	// stopped ends when the attempt must stop.
	stopped context.Context
	// cancelHandler ends the handler's context when the handler meets its run's cancellation.
	cancelHandler func()

	mu       sync.Mutex
	records  map[string]*pb.StepRecord
	changed  map[string]chan struct{}
	uses     map[string]int
	open     map[string]bool
	calls    map[*Call]bool
	root     *branch
	branches map[*branch]bool
	reached  []string
	// cancelDue is set while the run is canceled and the handler has not been told.
	cancelDue bool
	killed    bool

	idleSince time.Time
	idleTotal time.Duration
	linger    *time.Timer
	// awaited is set once the attempt is suspended.
	awaited []string
}

// NewJournal starts with no records. canceled says that the attempt is there to undo its run's work.
func NewJournal(stopped context.Context, host Host, canceled bool, cancelHandler func()) *Journal {
	root := &branch{}
	return &Journal{
		host:          host,
		stopped:       stopped,
		cancelHandler: cancelHandler,
		records:       map[string]*pb.StepRecord{},
		changed:       map[string]chan struct{}{},
		uses:          map[string]int{},
		open:          map[string]bool{},
		calls:         map[*Call]bool{},
		root:          root,
		branches:      map[*branch]bool{root: true},
		cancelDue:     canceled,
	}
}

// Update takes a record from the server, unless it has a later one.
func (j *Journal) Update(record *pb.StepRecord) {
	j.mu.Lock()
	defer j.mu.Unlock()
	name := record.GetName()
	if record.GetRevision() <= j.records[name].GetRevision() {
		return
	}
	j.records[name] = record
	if changed, ok := j.changed[name]; ok {
		close(changed)
		delete(j.changed, name)
	}
	j.trackIdleness()
}

// Kill makes each further step end its goroutine. It stops a loop that ignores the steps' errors.
func (j *Journal) Kill() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.killed = true
}

// IdleTime says for how long the handler has done nothing but wait for steps.
func (j *Journal) IdleTime(now time.Time) time.Duration {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.idleSince.IsZero() {
		return j.idleTotal
	}
	return j.idleTotal + max(now.Sub(j.idleSince), 0)
}

// Reached lists the steps that the handler has begun.
func (j *Journal) Reached() []string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.reached)
}

// Summary is for the attempt's outcome. It is nil if the handler has begun no step.
func (j *Journal) Summary(ending pb.Ending) *pb.StepSummary {
	j.mu.Lock()
	defer j.mu.Unlock()
	if len(j.reached) == 0 {
		return nil
	}
	summary := &pb.StepSummary{Uncaught: slices.Compact(slices.Sorted(slices.Values(j.root.uncaught)))}
	if ending == pb.Ending_ENDING_SUSPENDED {
		summary.Awaited = j.awaited
	}
	return summary
}

// trackIdleness follows every change that can make the handler idle or busy.
func (j *Journal) trackIdleness() {
	linger, idle := j.idle()
	switch {
	case idle && j.idleSince.IsZero():
		since := time.Now()
		j.idleSince = since
		j.linger = time.AfterFunc(linger, func() { j.suspend(since) })
	case !idle && !j.idleSince.IsZero():
		j.idleTotal += time.Since(j.idleSince)
		j.idleSince = time.Time{}
		j.linger.Stop()
	}
}

// idle says whether every call and every branch is blocked, and for how long that may last.
func (j *Journal) idle() (linger time.Duration, idle bool) {
	for call := range j.calls {
		record := j.records[call.Name]
		if !call.blocked || record.GetState() != duelypb.StepState_STEP_STATE_WAITING {
			return 0, false
		}
		linger = max(linger, time.Duration(record.GetLingerUs())*time.Microsecond)
	}
	for branch := range j.branches {
		if branch.calls == 0 && branch.children == 0 {
			return 0, false
		}
	}
	return linger, true
}

func (j *Journal) suspend(since time.Time) {
	j.mu.Lock()
	if !j.idleSince.Equal(since) || j.awaited != nil {
		j.mu.Unlock()
		return
	}
	for call := range j.calls {
		j.awaited = append(j.awaited, call.Name)
	}
	slices.Sort(j.awaited)
	j.awaited = slices.Compact(j.awaited)
	j.mu.Unlock()
	j.host.Stop(pb.Ending_ENDING_SUSPENDED, "")
}

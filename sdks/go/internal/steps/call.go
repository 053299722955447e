package steps

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"unicode/utf8"

	"google.golang.org/protobuf/proto"

	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/fault"
	pb "duely.invalid/duely/internal/workerpb"
)

// A report is sent again until it is committed, so one that gRPC refuses would end every stream.
const maxReportBytes = 1 << 20

// Action runs a step's function, if it has one, and gives what to report of the step.
type Action func() (*pb.StepReport, error)

// Call is one call that the handler makes for a step. One goroutine uses it, and then calls End.
type Call struct {
	// Name is the step's name with its number.
	Name string

	journal *Journal
	branch  *branch
	kind    duelypb.StepKind
	// base is the name as the handler gave it, or empty for a call that only awaits a child.
	base    string
	blocked bool
	// answer is the revision that answers the latest report, or 0 before the first.
	answer    uint32
	canceling bool
}

// Begin begins the next use of a name.
func (j *Journal) Begin(ctx context.Context, name string, kind duelypb.StepKind) (*Call, error) {
	if name == "" || strings.Contains(name, "#") || !utf8.ValidString(name) {
		return nil, fault.Permanentf("step %q: a name must be UTF-8, not empty, and without a #", name)
	}
	if outer, ok := Enclosing(ctx); ok {
		return nil, fault.Permanentf("step %q: a step cannot begin inside the function of the step %q", name, outer)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.open[name] {
		return nil, fault.Permanentf("step %q: a step of that name is under way; concurrent steps need names of their own", name)
	}
	call := j.newCall(ctx, name, kind)
	call.base, j.open[name] = name, true
	if j.uses[name]++; j.uses[name] > 1 {
		call.Name += "#" + strconv.Itoa(j.uses[name])
	}
	// After a stop, a loop that ignores errors would make this list endless.
	if j.stopped.Err() == nil || len(j.reached) == 0 {
		j.reached = append(j.reached, call.Name)
	}
	if ctx.Err() == nil {
		for branch := call.branch; branch != nil; branch = branch.parent {
			branch.uncaught = nil
		}
	}
	return call, nil
}

// Resume begins a call that awaits a child step that was started earlier.
func (j *Journal) Resume(ctx context.Context, name string) (*Call, error) {
	if outer, ok := Enclosing(ctx); ok {
		return nil, fault.Permanentf("step %q: it cannot be awaited inside the function of the step %q", name, outer)
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.newCall(ctx, name, duelypb.StepKind_STEP_KIND_CHILD), nil
}

func (j *Journal) newCall(ctx context.Context, name string, kind duelypb.StepKind) *Call {
	if j.killed {
		runtime.Goexit()
	}
	call := &Call{Name: name, journal: j, branch: j.branchOf(ctx), kind: kind}
	call.branch.calls++
	j.calls[call] = true
	j.trackIdleness()
	return call
}

// End says that the call has returned.
func (c *Call) End() {
	j := c.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	c.branch.calls--
	delete(j.calls, c)
	delete(j.open, c.base)
	j.trackIdleness()
}

// Uncaught notes that the handler is given the step's error.
func (c *Call) Uncaught() {
	c.journal.mu.Lock()
	defer c.journal.mu.Unlock()
	c.branch.uncaught = append(c.branch.uncaught, c.Name)
}

// Finish gives the record with which the step has ended.
func (c *Call) Finish(ctx context.Context, action Action) (*pb.StepRecord, error) {
	return c.follow(ctx, action, false)
}

// Started gives the record of a child step as soon as its run is started.
func (c *Call) Started(ctx context.Context, action Action) (*pb.StepRecord, error) {
	return c.follow(ctx, action, true)
}

// Offer reports a child step without waiting for the answer, so that many share one commit.
// [Call.Started] must follow.
func (c *Call) Offer(ctx context.Context, action Action) error {
	record, _, cancelDue := c.look()
	if cancelDue || !isQueued(record) {
		return nil
	}
	if err := c.check(record); err != nil {
		return err
	}
	return c.report(ctx, record, action)
}

func (c *Call) follow(ctx context.Context, action Action, startOnly bool) (*pb.StepRecord, error) {
	j := c.journal
	for {
		record, changed, cancelDue := c.look()
		if err := c.check(record); err != nil {
			return nil, err
		}
		queued, state := isQueued(record), record.GetState()
		var abandoned <-chan struct{}
		switch {
		case record.GetRevision() < c.answer:
			// What is reported will be on record, so the caller's context does not end this wait.
		case c.canceling:
			return nil, j.giveCancellation()
		case startOnly && !queued && (record.GetChild() != "" || state != duelypb.StepState_STEP_STATE_CANCELLED):
			// A canceled step with no child is where an earlier attempt met the cancellation.
			return record, nil
		case cancelDue && (queued || state == duelypb.StepState_STEP_STATE_CANCELLED):
			c.canceling = true
			c.send(record, &pb.StepReport{Kind: &pb.StepReport_Cancelled{Cancelled: c.kind}})
		case queued:
			if err := c.report(ctx, record, action); err != nil {
				return nil, err
			}
		case state == duelypb.StepState_STEP_STATE_CANCELLED:
			return nil, j.giveCancellation()
		case state != duelypb.StepState_STEP_STATE_WAITING:
			return record, nil
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		default:
			abandoned = ctx.Done()
			c.block(true)
		}
		select {
		case <-changed:
		case <-abandoned:
		case <-j.stopped.Done():
		}
		if c.blocked {
			c.block(false)
		}
	}
}

// look gives the step's record, and a channel that is closed when it changes.
func (c *Call) look() (record *pb.StepRecord, changed <-chan struct{}, cancelDue bool) {
	j := c.journal
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.changed[c.Name] == nil {
		j.changed[c.Name] = make(chan struct{})
	}
	return j.records[c.Name], j.changed[c.Name], j.cancelDue
}

// check gives the error that ends the call whatever the step's state is.
func (c *Call) check(record *pb.StepRecord) error {
	j := c.journal
	j.mu.Lock()
	suspended := j.awaited != nil
	j.mu.Unlock()
	if suspended {
		// The stop is a moment away, and must come before the handler can end in another way.
		<-j.stopped.Done()
	}
	if j.stopped.Err() != nil {
		return context.Cause(j.stopped)
	}
	if kind := record.GetKind(); kind != c.kind && kind != duelypb.StepKind_STEP_KIND_UNSPECIFIED {
		return fault.Permanentf("step %q: its kind is %s on record, but %s in the code; give it another name",
			c.Name, kindName(kind), kindName(c.kind))
	}
	return nil
}

func (c *Call) report(ctx context.Context, record *pb.StepRecord, action Action) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	report, err := action()
	if err != nil {
		return err
	}
	report.Name = c.Name
	encoded, err := proto.Marshal(report)
	if err != nil {
		return fault.Permanentf("step %q: %w", c.Name, err)
	}
	if len(encoded) > maxReportBytes {
		return fault.Permanentf("step %.128q: its name and options are over the limit of 1 MiB", c.Name)
	}
	c.send(record, report)
	return nil
}

func (c *Call) send(record *pb.StepRecord, report *pb.StepReport) {
	report.Name, report.Revision = c.Name, record.GetRevision()
	c.answer = report.Revision + 1
	c.journal.host.ReportStep(report)
}

func (c *Call) block(blocked bool) {
	c.journal.mu.Lock()
	defer c.journal.mu.Unlock()
	c.blocked = blocked
	c.journal.trackIdleness()
}

func (j *Journal) giveCancellation() error {
	// First, so that no other branch finds the cancellation given and its own context alive.
	j.cancelHandler()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.cancelDue = false
	return fault.ErrCanceled
}

func isQueued(record *pb.StepRecord) bool {
	return record == nil || record.GetState() == duelypb.StepState_STEP_STATE_QUEUED
}

func kindName(kind duelypb.StepKind) string {
	return strings.ToLower(strings.TrimPrefix(kind.String(), "STEP_KIND_"))
}

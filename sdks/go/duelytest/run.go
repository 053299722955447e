package duelytest

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"duely.invalid/duely"
	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/attempt"
)

// Run is a run in an [Env]. A method that cannot do what it is asked fails the test.
type Run[Out any] struct {
	run *run
}

// Report holds what a run's attempts have said so far.
type Report struct {
	Log string
	// Progress and ProgressMessage are the latest.
	Progress        float64
	ProgressMessage string
	// State and Checkpoint are the latest, as JSON, or empty.
	State, Checkpoint string
	// Locks lists the named locks that were taken.
	Locks []string
	// Items lists a split's items, as JSON.
	Items []string
	// Attempts counts the attempts of all tasks, replays included.
	Attempts int
}

// Result skips time until the run has ended. It returns the handler's result or its error, or
// [duely.ErrCanceled]. It fails the test if the run waits for something that time will not bring.
func (r *Run[Out]) Result() (result Out, err error) {
	env := r.run.env
	env.t.Helper()
	for !r.State().Ended() {
		next, ok := env.nextTimer()
		if !ok {
			env.t.Fatalf("duelytest: the run of %s waits for ever, at %s", r.run.name, strings.Join(r.Waiting(), ", "))
		}
		env.moveTo(next)
	}
	if r.run.err != nil {
		return result, r.run.err
	}
	return result, attempt.Decode(r.run.result, &result)
}

// State returns [duely.Waiting], or how the run has ended.
func (r *Run[Out]) State() duely.State {
	if r.run.ended == "" {
		return duely.Waiting
	}
	return r.run.ended
}

// Waiting names the steps that wait.
func (r *Run[Out]) Waiting() []string {
	var names []string
	for _, s := range r.run.waiting() {
		names = append(names, s.fullName())
	}
	return names
}

// Steps lists the steps in the order in which they were recorded.
func (r *Run[Out]) Steps() []duely.RunStep {
	var list []duely.RunStep
	for _, s := range r.run.steps {
		step := duely.RunStep{
			Name:    s.fullName(),
			Kind:    duely.StepKind(strings.ToLower(strings.TrimPrefix(s.record.Kind.String(), "STEP_KIND_"))),
			State:   duely.State(strings.ToLower(strings.TrimPrefix(s.record.State.String(), "STEP_STATE_"))),
			Started: s.started,
			Ended:   s.ended,
			Until:   s.until,
			Error:   s.record.Error,
			Tries:   s.tries,
			Child:   s.record.Child,
		}
		if s.record.Value != "" {
			step.Result = json.RawMessage(s.record.Value)
		}
		list = append(list, step)
	}
	return list
}

// Report returns what the run's attempts have said so far.
func (r *Run[Out]) Report() Report {
	r.run.env.mu.Lock()
	defer r.run.env.mu.Unlock()
	report := r.run.report
	report.Log, report.State, report.Checkpoint = r.run.log.String(), r.run.state, r.run.checkpoint
	return report
}

// Child returns the run that a step has started.
func (r *Run[Out]) Child(step string) *Run[any] {
	r.run.env.t.Helper()
	for _, s := range r.run.steps {
		if s.fullName() == step && s.child != nil {
			return &Run[any]{s.child}
		}
	}
	r.run.env.t.Fatalf("duelytest: no step %s has started a child", step)
	return nil
}

// Signal sends the run a signal. data may be nil.
func (r *Run[Out]) Signal(name string, data any) {
	r.run.env.t.Helper()
	text := r.run.env.encode("the signal's data", data)
	r.change(func() error {
		r.run.signals = append(r.run.signals, signal{name, text})
		return nil
	})
}

// Approve approves a step in someone's name. step may be empty while only one waits for approval.
// Roles and the submitter are not checked.
func (r *Run[Out]) Approve(step, by, note string) {
	r.run.env.t.Helper()
	r.decide(step, func(s *stepState) {
		if !slices.ContainsFunc(s.approvers, func(a duely.Approver) bool { return a.By == by }) {
			s.approvers = append(s.approvers, duely.Approver{By: by, Note: note})
		}
	})
}

// Reject is the opposite of [Run.Approve].
func (r *Run[Out]) Reject(step, by, note string) {
	r.run.env.t.Helper()
	r.decide(step, func(s *stepState) {
		s.win(duelypb.StepKind_STEP_KIND_APPROVAL, "")
		s.fail(duelypb.StepState_STEP_STATE_REJECTED, strings.TrimSuffix(fmt.Sprintf("rejected by %s: %s", by, note), ": "), true)
	})
}

// Cancel cancels the run and its children, whose handlers may then undo their work.
func (r *Run[Out]) Cancel() {
	r.run.env.t.Helper()
	r.change(func() error {
		r.run.cancel()
		return nil
	})
}

func (r *Run[Out]) decide(step string, decide func(*stepState)) {
	r.run.env.t.Helper()
	r.change(func() error {
		found := slices.DeleteFunc(r.run.waiting(), func(s *stepState) bool {
			return s.approval() == nil || step != "" && s.fullName() != step
		})
		if len(found) != 1 {
			return fmt.Errorf("%d steps wait for the approval %q; the run waits at %v", len(found), step, r.Waiting())
		}
		decide(found[0])
		return nil
	})
}

func (r *Run[Out]) change(change func() error) {
	r.run.env.t.Helper()
	r.run.env.change(func() error {
		if r.run.ended != "" {
			return fmt.Errorf("the run of %s has already ended as %s (error: %v)", r.run.name, r.run.ended, r.run.err)
		}
		return change()
	})
}

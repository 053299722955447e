package duelytest

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"duely.invalid/duely"
	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/attempt"
	pb "duely.invalid/duely/internal/workerpb"
)

const (
	maxSteps     = 10_000
	maxNameBytes = 128
	// linger gives goroutines that the SDK does not know of a moment to reach their steps.
	linger = 2 * time.Millisecond
)

// A stepState stands in for the server's state of a step.
type stepState struct {
	task                  *task
	report                *pb.StepReport
	record                *pb.StepRecord
	started, ended, until time.Time
	tries                 int
	child                 *run
	approvers             []duely.Approver
}

func (s *stepState) fullName() string {
	if s.task.name == "main" {
		return s.record.Name
	}
	return s.task.name + "/" + s.record.Name
}

// record takes a report. value gives the text of a reference.
func (t *task) record(report *pb.StepReport, value func(string) string) (*stepState, error) {
	r, now := t.run, t.run.env.now
	s := t.steps[report.Name]
	if s == nil {
		s = &stepState{task: t, started: now, record: &pb.StepRecord{Name: report.Name, Kind: kindOf(report), LingerUs: linger.Microseconds()}}
		t.steps[report.Name], r.steps = s, append(r.steps, s)
	}
	s.report = report
	s.record.Revision++
	s.record.State = duelypb.StepState_STEP_STATE_WAITING
	if report.TimeoutUs != nil {
		s.until = now.Add(micros(*report.TimeoutUs))
	}
	// The attempt sees at once what follows from its own report, so that wakes nothing.
	defer func(ready bool) { t.ready = ready }(t.ready)

	name, _, _ := strings.Cut(report.Name, "#")
	if len(r.steps) > maxSteps || len(name) > maxNameBytes || strings.ContainsFunc(name, unicode.IsControl) {
		s.fail(duelypb.StepState_STEP_STATE_FAILED, "a run has at most 10,000 steps, with names of at most 128 bytes and no control character", true)
		return s, nil
	}
	switch kind := report.Kind.(type) {
	case *pb.StepReport_Cancelled:
		s.end(duelypb.StepState_STEP_STATE_CANCELLED, "")
		return s, nil
	case *pb.StepReport_Code:
		s.ran(kind.Code, cmp.Or(kind.Code.Result, value(kind.Code.ResultReference)))
		return s, nil
	case *pb.StepReport_Sleep:
		s.until = now.Add(micros(kind.Sleep.GetDurationUs()))
		if at, ok := kind.Sleep.End.(*pb.Sleep_UntilUs); ok {
			s.until = time.UnixMicro(at.UntilUs)
		}
	case *pb.StepReport_Child:
		input := cmp.Or(kind.Child.Input, value(kind.Child.InputReference))
		child, err := r.env.newRun(kind.Child.Job, input, Options{Params: kind.Child.Params, Secrets: r.options.Secrets})
		if err != nil {
			return nil, fmt.Errorf("step %s: %w", report.Name, err)
		}
		s.child, s.record.Child = child, child.id
	}
	s.settle()
	return s, nil
}

func kindOf(report *pb.StepReport) duelypb.StepKind {
	switch report.Kind.(type) {
	case *pb.StepReport_Code:
		return duelypb.StepKind_STEP_KIND_CODE
	case *pb.StepReport_Sleep:
		return duelypb.StepKind_STEP_KIND_SLEEP
	case *pb.StepReport_Signal:
		return duelypb.StepKind_STEP_KIND_SIGNAL
	case *pb.StepReport_Approval:
		return duelypb.StepKind_STEP_KIND_APPROVAL
	case *pb.StepReport_Child:
		return duelypb.StepKind_STEP_KIND_CHILD
	case *pb.StepReport_First:
		return duelypb.StepKind_STEP_KIND_FIRST
	}
	return report.GetCancelled()
}

func (s *stepState) ran(code *pb.StepCode, result string) {
	s.tries++
	switch retry := code.Retry; {
	case code.Error == "":
		s.end(duelypb.StepState_STEP_STATE_SUCCEEDED, result)
	case code.NoRetry || s.tries >= int(retry.GetAttempts()):
		s.fail(duelypb.StepState_STEP_STATE_FAILED, code.Error, code.NoRetry)
	default:
		wait := cmp.Or(retry.GetBackoff().AsDuration(), time.Second)
		longest := cmp.Or(retry.GetMaxBackoff().AsDuration(), max(wait, 5*time.Minute))
		for range s.tries - 1 {
			wait = min(2*wait, longest)
		}
		s.record.Error, s.until = code.Error, s.task.run.env.now.Add(max(wait, micros(code.RetryAfterUs)))
	}
}

func (s *stepState) approval() *duelypb.Approval {
	return cmp.Or(s.report.GetApproval(), s.report.GetFirst().GetApproval())
}

// settle ends a step that waits, if what it waits for has come.
func (s *stepState) settle() {
	const succeeded = duelypb.StepState_STEP_STATE_SUCCEEDED
	r := s.task.run
	if s.report.GetChild().GetDetached() {
		s.end(succeeded, "")
		return
	}
	if s.child != nil && s.child.ended != "" {
		s.endAs(s.child)
		return
	}
	first := s.report.GetFirst()
	for _, name := range first.GetChildren() {
		if child := s.task.steps[name].child; child != nil && child.ended != "" {
			s.win(duelypb.StepKind_STEP_KIND_CHILD, name)
			s.endAs(child)
			return
		}
	}
	for i, sent := range r.signals {
		if sent.name == s.report.GetSignal() || slices.Contains(first.GetSignals(), sent.name) {
			r.signals = slices.Delete(r.signals, i, i+1)
			s.win(duelypb.StepKind_STEP_KIND_SIGNAL, sent.name)
			s.end(succeeded, sent.data)
			return
		}
	}
	if approval := s.approval(); approval != nil && len(s.approvers) >= max(int(approval.Count), 1) {
		value, _ := attempt.Encode("", map[string]any{"approvals": s.approvers})
		s.win(duelypb.StepKind_STEP_KIND_APPROVAL, "")
		s.end(succeeded, value)
		return
	}
	switch {
	case s.until.IsZero() || s.until.After(r.env.now):
	case s.record.Kind == duelypb.StepKind_STEP_KIND_CODE:
		s.end(duelypb.StepState_STEP_STATE_QUEUED, "")
	case s.record.Kind == duelypb.StepKind_STEP_KIND_SLEEP:
		s.end(succeeded, "")
	default:
		s.fail(duelypb.StepState_STEP_STATE_TIMED_OUT, fmt.Sprint("timed out after ", micros(s.report.GetTimeoutUs())), true)
	}
}

func (s *stepState) win(kind duelypb.StepKind, name string) {
	if s.record.Kind == duelypb.StepKind_STEP_KIND_FIRST {
		s.record.WinnerKind, s.record.Winner = kind, name
	}
}

func (s *stepState) endAs(child *run) {
	if child.err == nil {
		s.end(duelypb.StepState_STEP_STATE_SUCCEEDED, child.result)
	} else {
		s.fail(duelypb.StepState_STEP_STATE_FAILED, fmt.Sprintf("run %s of %s ended as %s: %v", child.id, child.name, child.ended, child.err), false)
	}
}

func (s *stepState) fail(state duelypb.StepState, message string, permanent bool) {
	s.end(state, "")
	s.record.Error, s.record.NoRetry = message, permanent
}

// end ends the wait, wakes the task, and cancels a child that nothing waits for any more.
func (s *stepState) end(state duelypb.StepState, value string) {
	s.record.Revision++
	s.record.State, s.record.Value = state, value
	s.ended, s.until = s.task.run.env.now, time.Time{}
	s.task.ready = !s.task.done
	if s.child != nil && state != duelypb.StepState_STEP_STATE_SUCCEEDED {
		s.child.cancel()
	}
}

func micros(count int64) time.Duration { return time.Duration(count) * time.Microsecond }

package duely

import (
	"context"
	"time"

	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/fault"
	pb "duely.invalid/duely/internal/workerpb"
)

// Sleep is a step that ends after a duration. Like every wait, it gives the slot and the job's lock
// back unless it is very short, and uses up neither the job's timeout nor its retries.
func Sleep(ctx context.Context, name string, duration time.Duration) error {
	return sleep(ctx, name, &pb.Sleep{End: &pb.Sleep_DurationUs{DurationUs: max(duration, 0).Microseconds()}})
}

// SleepUntil is a step that ends at a time. The time that was first recorded counts.
func SleepUntil(ctx context.Context, name string, until time.Time) error {
	return sleep(ctx, name, &pb.Sleep{End: &pb.Sleep_UntilUs{UntilUs: max(until.UnixMicro(), 0)}})
}

func sleep(ctx context.Context, name string, end *pb.Sleep) error {
	return await(ctx, name, duelypb.StepKind_STEP_KIND_SLEEP, &pb.StepReport{Kind: &pb.StepReport_Sleep{Sleep: end}}, nil)
}

// WaitFor is a step that takes the run's oldest unread signal of the same name, or waits for one.
// It returns the signal's data, or the zero value if it has none.
func WaitFor[T any](ctx context.Context, name string, opts ...WaitOption) (data T, err error) {
	report := &pb.StepReport{TimeoutUs: gather(opts).timeoutUs, Kind: &pb.StepReport_Signal{Signal: name}}
	err = await(ctx, name, duelypb.StepKind_STEP_KIND_SIGNAL, report, &data)
	return data, err
}

// Approver is someone who approved a step.
type Approver struct {
	By   string `json:"by"`
	Note string `json:"note"`
}

type approvals struct {
	Approvals *[]Approver `json:"approvals"`
}

// WaitForApproval is a step that waits until enough people have approved it. One rejection ends it
// with [ErrRejected].
func WaitForApproval(ctx context.Context, name string, approval Approval, opts ...WaitOption) (approvers []Approver, err error) {
	message, err := approvalMessage(name, approval)
	if err != nil {
		return nil, err
	}
	report := &pb.StepReport{TimeoutUs: gather(opts).timeoutUs, Kind: &pb.StepReport_Approval{Approval: message}}
	err = await(ctx, name, duelypb.StepKind_STEP_KIND_APPROVAL, report, &approvals{&approvers})
	return approvers, err
}

func approvalMessage(step string, approval Approval) (*duelypb.Approval, error) {
	if approval.Count < 0 {
		return nil, fault.Permanentf("step %q: approval: the count may not be negative", step)
	}
	return &duelypb.Approval{
		Count:        clampCount(approval.Count),
		Role:         approval.Role,
		NotSubmitter: approval.NotSubmitter,
		Description:  approval.Description,
	}, nil
}

func await(ctx context.Context, name string, kind duelypb.StepKind, report *pb.StepReport, target any) error {
	s, err := begin(ctx, name, kind)
	if err != nil {
		return err
	}
	defer s.End()
	record, err := s.finish(ctx, reporting(report))
	if err != nil {
		return err
	}
	return s.read(record, target)
}

// reporting gives a copy each time, since a report that was sent must not change.
func reporting(report *pb.StepReport) func() (*pb.StepReport, error) {
	return func() (*pb.StepReport, error) {
		return &pb.StepReport{TimeoutUs: report.TimeoutUs, Kind: report.Kind}, nil
	}
}

// StepKind says what a step does.
type StepKind string

// The kinds of step.
const (
	KindTask     StepKind = "task"
	KindCode     StepKind = "code"
	KindSleep    StepKind = "sleep"
	KindSignal   StepKind = "signal"
	KindApproval StepKind = "approval"
	KindChild    StepKind = "child"
	KindFirst    StepKind = "first"
)

// Case is something that [First] waits for.
type Case struct {
	winner   Winner
	approval Approval
	target   any
}

// Winner says which [Case] came first.
type Winner struct {
	// Kind is [KindSignal], [KindChild] or [KindApproval].
	Kind StepKind
	// Name is the signal's, or that of the child's step. It is empty for an approval.
	Name string
}

// OnSignal waits for a signal. If it wins, its data is read into the pointer data, unless that is nil.
func OnSignal(name string, data any) Case {
	return Case{winner: Winner{KindSignal, name}, target: data}
}

// OnChild waits for a child run. If it wins, its result is stored in result, unless that is nil.
// If it loses, it goes on.
func OnChild[Out any](child *Child[Out], result *Out) Case {
	waited := Case{winner: Winner{KindChild, child.step}}
	if result != nil {
		waited.target = result
	}
	return waited
}

// OnApproval waits for an approval. If it wins, those who gave it are stored in approvers, unless
// that is nil.
func OnApproval(approval Approval, approvers *[]Approver) Case {
	return Case{Winner{Kind: KindApproval}, approval, &approvals{approvers}}
}

// First is a step that waits for the first of several cases, like a durable select. It takes at most
// one signal, and may have one approval. If the winner is a child that failed, or a rejection, it
// returns that winner with a [*StepError].
func First(ctx context.Context, name string, cases []Case, opts ...WaitOption) (Winner, error) {
	first, targets := &pb.First{}, map[Winner]any{}
	for _, c := range cases {
		if _, twice := targets[c.winner]; twice {
			return Winner{}, fault.Permanentf("step %q: it has two cases for the same %s", name, c.winner.Kind)
		}
		targets[c.winner] = c.target
		var err error
		switch c.winner.Kind {
		case KindSignal:
			first.Signals = append(first.Signals, c.winner.Name)
		case KindChild:
			first.Children = append(first.Children, c.winner.Name)
		case KindApproval:
			first.Approval, err = approvalMessage(name, c.approval)
		default:
			err = fault.Permanentf("step %q: a case must come from OnSignal, OnChild or OnApproval", name)
		}
		if err != nil {
			return Winner{}, err
		}
	}
	if len(cases) == 0 {
		return Winner{}, fault.Permanentf("step %q: it has no case to wait for", name)
	}
	s, err := begin(ctx, name, duelypb.StepKind_STEP_KIND_FIRST)
	if err != nil {
		return Winner{}, err
	}
	defer s.End()
	record, err := s.finish(ctx, reporting(&pb.StepReport{TimeoutUs: gather(opts).timeoutUs, Kind: &pb.StepReport_First{First: first}}))
	var winner Winner
	if kind := record.GetWinnerKind(); kind != duelypb.StepKind_STEP_KIND_UNSPECIFIED {
		winner = Winner{StepKind(word(kind, "STEP_KIND_")), record.Winner}
	}
	if winner.Kind == KindApproval {
		winner.Name = ""
	}
	if err == nil {
		err = s.read(record, targets[winner])
	}
	return winner, err
}

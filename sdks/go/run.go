package duely

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"duely.invalid/duely/duelypb"
)

// State is the state of a run, a task or a step, as the command line shows it.
type State string

// The states. Only a step is TimedOut or Rejected.
const (
	Scheduled State = "scheduled"
	Queued    State = "queued"
	Running   State = "running"
	Waiting   State = "waiting"
	Succeeded State = "succeeded"
	Failed    State = "failed"
	Canceled  State = "cancelled"
	Skipped   State = "skipped"
	Missed    State = "missed"
	TimedOut  State = "timed_out"
	Rejected  State = "rejected"
)

// Ended says whether the state is a final one.
func (s State) Ended() bool {
	switch s {
	case Succeeded, Failed, Canceled, Skipped, Missed, TimedOut, Rejected:
		return true
	}
	return false
}

// Run is a run as it was when it was read.
type Run struct {
	ID    string
	Job   string
	State State
	// Reason says what it waits for, or why it ended as it did.
	Reason string
	// Error is that of the latest attempt that had one.
	Error string
	// Attempts is the most that one of its tasks has had.
	Attempts int
	Due      time.Time
	Tags     map[string]string
	// Result is nil if it has none, or if [Client.Runs] has left it out for its size.
	Result json.RawMessage
	// Proto has every field of the API's message.
	Proto *duelypb.Run
}

// RunStep is a step of a run as it was when it was read.
type RunStep struct {
	Name  string
	Kind  StepKind
	State State
	// Until is the end of its sleep or its backoff, or its timeout, while it waits.
	Started, Ended, Until time.Time
	// Result is nil if it has none, or if it is left out for its size.
	Result json.RawMessage
	// Error says why it last failed.
	Error string
	// Tries is how often its function has run and been recorded.
	Tries int
	// Child is the id of the run that it started.
	Child string
	// Proto has every field of the API's message. It is nil in a test with no server.
	Proto *duelypb.RunStep
}

func newRun(message *duelypb.Run, err error) (*Run, error) {
	if err != nil {
		return nil, err
	}
	run := &Run{
		ID:       message.Id,
		Job:      message.Job,
		State:    State(word(message.State, "RUN_STATE_")),
		Reason:   message.Reason,
		Attempts: int(message.AttemptCount),
		Due:      timeOf(message.Due),
		Tags:     message.Tags,
		Result:   rawJSON(message.Result),
		Proto:    message,
	}
	for _, attempt := range message.Attempts {
		run.Error = cmp.Or(attempt.Error, run.Error)
	}
	return run, nil
}

func newRunStep(message *duelypb.RunStep) RunStep {
	return RunStep{
		Name:    message.Name,
		Kind:    StepKind(word(message.Kind, "STEP_KIND_")),
		State:   State(word(message.State, "STEP_STATE_")),
		Started: timeOf(message.Started),
		Ended:   timeOf(message.Ended),
		Until:   timeOf(message.Until),
		Result:  rawJSON(message.Result),
		Error:   message.Error,
		Tries:   int(message.Tries),
		Child:   message.Child,
		Proto:   message,
	}
}

// word gives an enum's value as the command line shows it.
func word(value fmt.Stringer, prefix string) string {
	return strings.ToLower(strings.TrimPrefix(value.String(), prefix))
}

func timeOf(stamp *timestamppb.Timestamp) time.Time {
	if stamp == nil {
		return time.Time{}
	}
	return stamp.AsTime()
}

func rawJSON(text string) json.RawMessage {
	if text == "" {
		return nil
	}
	return json.RawMessage(text)
}

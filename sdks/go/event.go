package duely

import (
	"context"

	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/attempt"
)

// Emitted is an event that is stored.
type Emitted struct {
	// ID is the server's name for it, such as "e-42".
	ID string
	// Duplicate says that the id of [WithEventID] was known. ID is then that of the earlier event,
	// and there are no outcomes.
	Duplicate bool
	// Outcomes has one for each job that has the event's trigger.
	Outcomes []EventOutcome
}

// EventOutcome says what an event did for one job.
type EventOutcome struct {
	Job    string
	Effect EventEffect
	// RunID is for [EventStarted] and [EventJoined], and Reason for the other effects.
	RunID  string
	Reason string
}

// EventEffect is the kind of an [EventOutcome].
type EventEffect string

// The effects of an event.
const (
	EventStarted EventEffect = "started"
	// EventJoined says that it went into the run of an earlier event, by a debounce or a batch.
	EventJoined EventEffect = "joined"
	// EventFiltered says that the trigger's If was false.
	EventFiltered EventEffect = "filtered"
	// EventError says that the trigger's If, Params or key could not be worked out.
	EventError EventEffect = "error"
	// EventRefused says that a quota was full.
	EventRefused EventEffect = "refused"
)

// Emit stores an event, and a run of each job that it triggers. data may be nil. A job that makes no
// run of the event is no error: see the outcomes.
func (c *Client) Emit(ctx context.Context, name string, data any, opts ...EmitOption) (_ Emitted, err error) {
	event := &duelypb.Emission{Name: name, Id: gather(opts).eventID}
	if event.Data, err = attempt.Encode("the event's data", data); err != nil {
		return Emitted{}, err
	}
	answer, err := c.api.Emit(ctx, &duelypb.EmitRequest{Namespace: c.namespace, Event: event})
	if err != nil {
		return Emitted{}, err
	}
	emitted := Emitted{ID: answer.GetEvent().GetId(), Duplicate: answer.Duplicate}
	for _, outcome := range answer.GetEvent().GetOutcomes() {
		effect := EventEffect(word(outcome.Effect, "EVENT_EFFECT_"))
		emitted.Outcomes = append(emitted.Outcomes, EventOutcome{outcome.Job, effect, outcome.Run, outcome.Reason})
	}
	return emitted, nil
}

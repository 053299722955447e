package duely

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"time"
	"unicode/utf8"

	"duely.invalid/duely/internal/attempt"
	"duely.invalid/duely/internal/fault"
	pb "duely.invalid/duely/internal/workerpb"
)

const maxLockNameBytes = 256

// Attempt describes the attempt that a handler runs in.
type Attempt struct {
	Job   string
	RunID string
	// Task is the task's name within its run.
	Task string
	// TaskKey is the same for every attempt of the task, and so can make a side effect idempotent.
	TaskKey string
	// Number counts from 1. An attempt that resumes after a wait has the next number.
	Number int
	Due    time.Time
	// Params has the job's parameters, with the run's own over them.
	Params map[string]string
	// Shard counts from 0. A task that is neither a shard nor a copy of a broadcast is 0 of 1.
	Shard, Shards int
	// StepName is the step's name, in a pipeline.
	StepName string
	// FencingToken rises with each holder of the job's lock. It is 0 if the job has none.
	FencingToken uint64
	// Traceparent is the W3C trace context under which the handler's own spans belong, or empty.
	Traceparent string
	// Worker is the worker's name.
	Worker string
}

// AttemptFrom describes a handler's attempt. For any other context, it returns the zero value.
func AttemptFrom(ctx context.Context) Attempt {
	a := attempt.From(ctx)
	if a == nil {
		return Attempt{}
	}
	start := a.Start
	return Attempt{
		Job:          start.Job,
		RunID:        start.RunId,
		Task:         start.Task,
		TaskKey:      start.TaskKey,
		Number:       int(start.AttemptNumber),
		Due:          time.UnixMicro(start.DueUs).UTC(),
		Params:       maps.Clone(start.Params),
		Shard:        int(start.Shard),
		Shards:       max(int(start.Shards), 1),
		StepName:     start.StepName,
		FencingToken: start.FencingToken,
		Traceparent:  start.Traceparent,
		Worker:       a.Worker,
	}
}

// Secret returns a secret that the job lists. Its value is masked in the attempt's log, error,
// progress and result.
func Secret(ctx context.Context, name string) (string, error) {
	a := attempt.From(ctx)
	if a == nil {
		return "", ErrNoAttempt
	}
	value, ok := a.Secret(name)
	if !ok {
		return "", fault.Permanentf("the job does not list %s in its secrets", name)
	}
	return value, nil
}

// Progress says how far the work is, from 0 to 1, and puts off the stall timeout. A fraction
// outside that range is moved into it, and NaN counts as 0. Outside a handler it does nothing.
func Progress(ctx context.Context, fraction float64, message string) {
	if math.IsNaN(fraction) {
		fraction = 0
	}
	if a := attempt.From(ctx); a != nil {
		a.Progress(min(max(fraction, 0), 1), message)
	}
}

// LoadCheckpoint returns the last checkpoint of the task's earlier attempts, or else the zero value.
func LoadCheckpoint[T any](ctx context.Context) (T, error) {
	return load[T](ctx, "the checkpoint", (*pb.Start).GetCheckpoint)
}

// SaveCheckpoint leaves a value for the task's next attempt. It is sent within about 100 ms.
func SaveCheckpoint(ctx context.Context, value any) error {
	a := attempt.From(ctx)
	if a == nil {
		return ErrNoAttempt
	}
	text, err := encodeSmall(a, "the checkpoint", value)
	if err == nil {
		a.Host.SaveCheckpoint(text)
	}
	return err
}

// LoadState returns what the last successful run of a stateful job saved, or else the zero value.
func LoadState[T any](ctx context.Context) (T, error) {
	return load[T](ctx, "the state", (*pb.Start).GetState)
}

// SaveState sets what the next run of a stateful job gets, if this attempt succeeds.
func SaveState(ctx context.Context, value any) error {
	a := attempt.From(ctx)
	if a == nil {
		return ErrNoAttempt
	}
	if a.Start.State == nil {
		return fault.Permanentf("only a stateful job keeps state")
	}
	text, err := encodeSmall(a, "the state", value)
	if err == nil {
		a.SetState(text)
	}
	return err
}

func load[T any](ctx context.Context, what string, field func(*pb.Start) string) (value T, err error) {
	a := attempt.From(ctx)
	if a == nil {
		return value, ErrNoAttempt
	}
	if err := attempt.Decode(field(a.Start), &value); err != nil {
		return value, fault.Permanentf("cannot read %s: %w", what, err)
	}
	return value, nil
}

// encodeSmall is for a value that must fit into a report.
func encodeSmall(a *attempt.Attempt, what string, value any) (string, error) {
	text, err := attempt.Encode(what, value)
	if err != nil {
		return "", err
	}
	return cmp.Or(text, "null"), attempt.CheckSize(what, text, a.MaxValue)
}

// Lock is a named lock that a handler holds.
type Lock struct {
	// FencingToken rises with each holder. Have the guarded store refuse lower ones.
	FencingToken uint64
	release      func()
}

// AcquireLock waits for a lock of the namespace, which shares its names with jobs' locks. The wait
// keeps the handler's slot, and ends with ctx. The lock is held until Release or the attempt's end,
// which also comes when the handler is suspended.
func AcquireLock(ctx context.Context, name string) (*Lock, error) {
	a := attempt.From(ctx)
	if a == nil {
		return nil, ErrNoAttempt
	}
	if name == "" || len(name) > maxLockNameBytes || !utf8.ValidString(name) {
		return nil, fault.Permanentf("a lock's name must be 1 to %d bytes of UTF-8", maxLockNameBytes)
	}
	token, release, err := a.Host.Lock(ctx, name)
	if err != nil {
		return nil, fmt.Errorf("lock %s: %w", name, err)
	}
	return &Lock{token, release}, nil
}

// Release frees the lock. A second call does nothing.
func (l *Lock) Release() { l.release() }

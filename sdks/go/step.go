package duely

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/attempt"
	"duely.invalid/duely/internal/fault"
	"duely.invalid/duely/internal/steps"
	pb "duely.invalid/duely/internal/workerpb"
)

// Step runs fn, and returns once the server has recorded its result. A later attempt gets that
// result, and does not run fn again. The result is read back from its JSON, so that both get the same.
//
// Steps match by name. A name may be used again, as in a loop, but not by concurrent steps.
//
// fn runs again if its worker dies before the record is made: see [StepKey]. It must use the context
// that it is given, and cannot begin steps itself. Its last error or panic comes back as a [*StepError].
func Step[T any](ctx context.Context, name string, fn func(context.Context) (T, error), opts ...StepOption) (result T, err error) {
	retry, err := retryMessage(name, gather(opts).retry)
	if err != nil {
		return result, err
	}
	s, err := begin(ctx, name, duelypb.StepKind_STEP_KIND_CODE)
	if err != nil {
		return result, err
	}
	defer s.End()
	record, err := s.finish(ctx, func() (*pb.StepReport, error) {
		code, err := s.run(ctx, func(ctx context.Context) (any, error) { return fn(ctx) })
		if err != nil {
			return nil, err
		}
		code.Retry = retry
		return &pb.StepReport{Kind: &pb.StepReport_Code{Code: code}}, nil
	})
	if err == nil {
		err = s.read(record, &result)
	}
	return result, err
}

// Do is [Step] for a function that has no result.
func Do(ctx context.Context, name string, fn func(context.Context) error, opts ...StepOption) error {
	_, err := Step(ctx, name, func(ctx context.Context) (None, error) { return None{}, fn(ctx) }, opts...)
	return err
}

// StepKey returns a key that is the same for every try of the step whose function has this context,
// for a service that takes an idempotency key. Outside a step's function, it returns "".
func StepKey(ctx context.Context) string {
	name, ok := steps.Enclosing(ctx)
	if !ok {
		return ""
	}
	return attempt.From(ctx).Start.TaskKey + ":" + name
}

// Parallel runs the functions concurrently, waits for all, and joins their errors. One's failure
// does not stop the others, so that a replay takes the same steps.
//
// Each function must use the context that it is given. The handler is then suspended only when all
// of them wait. Goroutines that it starts in another way may use steps too, but their work between
// steps does not keep it from being suspended.
func Parallel(ctx context.Context, fns ...func(context.Context) error) error {
	a := attempt.From(ctx)
	if a == nil {
		return ErrNoAttempt
	}
	errs := make([]error, len(fns))
	var branches sync.WaitGroup
	for i, ctx := range a.Steps.Fork(ctx, len(fns)) {
		errs[i] = fault.ErrGoexit
		branches.Go(func() {
			defer a.Steps.Join(ctx)
			errs[i] = fault.Catch(func() error { return fns[i](ctx) })
		})
	}
	branches.Wait()
	return errors.Join(errs...)
}

// UndoContext returns a context for the steps that undo a run's work. It has the values of ctx, and
// ends only when the attempt must stop.
//
// When a run is canceled, its handler is run once more. At its first unfinished step, its context
// ends with [ErrCanceled], and that step returns the same. Steps with this context still run, and may
// wait. The run ends as canceled when the handler returns.
//
// In an attempt that is suspended or otherwise stopped, no step runs. So it is safe to begin undo
// steps after any error, as in a deferred function.
func UndoContext(ctx context.Context) context.Context {
	a := attempt.From(ctx)
	if a == nil {
		return context.WithoutCancel(ctx)
	}
	return undoContext{a.Stopped, context.WithoutCancel(ctx)}
}

type undoContext struct {
	context.Context
	values context.Context
}

func (c undoContext) Value(key any) any {
	if value := c.values.Value(key); value != nil {
		return value
	}
	// This is also how context.Cause finds the cause.
	return c.Context.Value(key)
}

// A stepCall adds values and errors to the journal's call.
type stepCall struct {
	*steps.Call
	attempt *attempt.Attempt
	// stored is a large result that was just reported, which need not be read back.
	stored string
}

func begin(ctx context.Context, name string, kind duelypb.StepKind) (*stepCall, error) {
	a := attempt.From(ctx)
	if a == nil {
		return nil, ErrNoAttempt
	}
	call, err := a.Steps.Begin(ctx, name, kind)
	if err != nil {
		return nil, err
	}
	return &stepCall{Call: call, attempt: a}, nil
}

// run gives an error only if there is nothing to report.
func (s *stepCall) run(ctx context.Context, fn func(context.Context) (any, error)) (*pb.StepCode, error) {
	a, code, started := s.attempt, &pb.StepCode{}, time.Now()
	err := fault.Catch(func() error {
		defer func() { code.TookUs = time.Since(started).Microseconds() }()
		value, err := fn(steps.Inside(ctx, s.Name))
		if err == nil {
			s.stored, err = attempt.Encode("the result", value)
		}
		return err
	})
	if err == nil {
		// A result is reported even after a stop, so that the function does not run again.
		s.stored = a.MaskJSON(s.stored)
		code.Result, code.ResultReference, err = a.Store(a.Alive, "the result", s.stored)
	}
	if code.ResultReference == "" {
		s.stored = ""
	}
	if err == nil {
		return code, nil
	}
	if a.Stopped.Err() != nil {
		return nil, context.Cause(a.Stopped)
	}
	failed := a.Failed(err)
	a.Log(fmt.Sprintf("ERROR step %s failed: %s\n", s.Name, failed.Error))
	code.Error, code.NoRetry, code.RetryAfterUs = failed.Error, failed.NoRetry, failed.RetryAfterUs
	return code, nil
}

// finish gives the step's record, and a *StepError too if it ended badly.
func (s *stepCall) finish(ctx context.Context, action steps.Action) (*pb.StepRecord, error) {
	record, err := s.Finish(ctx, action)
	if err != nil || record.State == duelypb.StepState_STEP_STATE_SUCCEEDED {
		return record, err
	}
	return record, s.raise(record)
}

func (s *stepCall) raise(record *pb.StepRecord) error {
	s.Uncaught()
	kind := ErrStepFailed
	switch child := duelypb.StepKind_STEP_KIND_CHILD; {
	case record.State == duelypb.StepState_STEP_STATE_TIMED_OUT:
		kind = ErrWaitTimeout
	case record.State == duelypb.StepState_STEP_STATE_REJECTED:
		kind = ErrRejected
	case record.Kind == child || record.WinnerKind == child:
		kind = ErrChildFailed
	}
	return &StepError{Step: s.Name, Kind: kind, Message: record.Error, Child: record.Child, Permanent: record.NoRetry}
}

// read decodes the value of a step that succeeded.
func (s *stepCall) read(record *pb.StepRecord, target any) error {
	if _, ignored := target.(*None); ignored || target == nil {
		return nil
	}
	a, text := s.attempt, record.Value
	if s.stored != "" {
		text = s.stored
	} else if record.ValueReference != "" {
		var err error
		if text, err = a.Host.ReadValue(a.Stopped, record.ValueReference); err != nil {
			// The step succeeded, so the handler must not go on as if it had failed.
			a.Host.Stop(pb.Ending_ENDING_FAILED, fmt.Sprintf("step %s: %v", s.Name, err))
			return context.Cause(a.Stopped)
		}
	}
	if err := attempt.Decode(text, target); err != nil {
		return fault.Permanentf("step %s: cannot read its value: %w", s.Name, err)
	}
	return nil
}

func retryMessage(step string, retry *Retry) (*duelypb.Retry, error) {
	if retry == nil {
		return nil, nil
	}
	if retry.Attempts < 0 || retry.Backoff < 0 || retry.MaxBackoff < 0 {
		return nil, fault.Permanentf("step %q: retry: no field may be negative", step)
	}
	message := &duelypb.Retry{Attempts: clampCount(retry.Attempts)}
	if retry.Backoff > 0 {
		message.Backoff = durationpb.New(retry.Backoff)
	}
	if retry.MaxBackoff > 0 {
		message.MaxBackoff = durationpb.New(retry.MaxBackoff)
	}
	return message, nil
}

func clampCount(count int) uint32 { return uint32(min(uint64(count), math.MaxUint32)) }

package duely

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/attempt"
	"duely.invalid/duely/internal/fault"
	"duely.invalid/duely/internal/steps"
	pb "duely.invalid/duely/internal/workerpb"
)

// childBatch is how many children [CallChildren] reports before it waits for the server.
const childBatch = 256

// Child is a child run that a step has started.
type Child[Out any] struct {
	RunID string
	step  string
	start steps.Action
}

// CallChild is a step that runs a job of the same namespace, and returns its result. The child is
// canceled if its parent ends, is canceled, or times out on it.
func CallChild[In, Out any](ctx context.Context, name string, job Job[In, Out], in In, opts ...ChildOption) (result Out, err error) {
	s, err := begin(ctx, name, duelypb.StepKind_STEP_KIND_CHILD)
	if err != nil {
		return result, err
	}
	defer s.End()
	record, err := s.finish(ctx, s.child(string(job), in, gather(opts), false))
	if err == nil {
		err = s.read(record, &result)
	}
	return result, err
}

// StartChild is like [CallChild], but returns as soon as the child is started.
func StartChild[In, Out any](ctx context.Context, name string, job Job[In, Out], in In, opts ...ChildOption) (*Child[Out], error) {
	s, err := begin(ctx, name, duelypb.StepKind_STEP_KIND_CHILD)
	if err != nil {
		return nil, err
	}
	defer s.End()
	start := s.child(string(job), in, gather(opts), false)
	record, err := s.Started(ctx, start)
	if err != nil {
		return nil, err
	}
	if record.Child == "" && record.State == duelypb.StepState_STEP_STATE_FAILED {
		return nil, s.raise(record)
	}
	return &Child[Out]{record.Child, s.Name, start}, nil
}

// Result waits for the child's result.
func (c *Child[Out]) Result(ctx context.Context) (result Out, err error) {
	a := attempt.From(ctx)
	if a == nil {
		return result, ErrNoAttempt
	}
	call, err := a.Steps.Resume(ctx, c.step)
	if err != nil {
		return result, err
	}
	defer call.End()
	s := &stepCall{Call: call, attempt: a}
	record, err := s.finish(ctx, c.start)
	if err == nil {
		err = s.read(record, &result)
	}
	return result, err
}

// StartDetached is a step that starts a run which goes on whatever becomes of this one. If the key
// is in use, it returns that run.
func StartDetached[In, Out any](ctx context.Context, name string, job Job[In, Out], in In, opts ...RunOption) (runID string, err error) {
	s, err := begin(ctx, name, duelypb.StepKind_STEP_KIND_CHILD)
	if err != nil {
		return "", err
	}
	defer s.End()
	record, err := s.finish(ctx, s.child(string(job), in, gather(opts), true))
	return record.GetChild(), err
}

// CallChildren runs a child for each input, as the steps NAME/0, NAME/1 and so on. It starts all,
// waits for all, and returns their results in order. If any failed, it returns the error of the first
// of those, and still the results of the others.
func CallChildren[In, Out any](ctx context.Context, name string, job Job[In, Out], inputs []In, opts ...ChildOption) ([]Out, error) {
	options := gather(opts)
	if options.key != "" {
		return nil, fault.Permanentf("step %q: many children cannot share a key", name)
	}
	var children []*Child[Out]
	for batch := range slices.Chunk(inputs, childBatch) {
		started, err := startBatch(ctx, name, len(children), job, batch, options)
		if err != nil {
			return nil, err
		}
		children = append(children, started...)
	}
	results := make([]Out, len(children))
	var first error
	// The last is likely to end last, so this order wakes the handler least often.
	for i, child := range slices.Backward(children) {
		var err error
		results[i], err = child.Result(ctx)
		if _, failed := errors.AsType[*StepError](err); failed {
			first = err
		} else if err != nil {
			return nil, err
		}
	}
	return results, first
}

func startBatch[In, Out any](ctx context.Context, name string, offset int, job Job[In, Out], inputs []In, options *options) ([]*Child[Out], error) {
	calls := make([]*stepCall, len(inputs))
	children := make([]*Child[Out], len(inputs))
	for i, in := range inputs {
		s, err := begin(ctx, name+"/"+strconv.Itoa(offset+i), duelypb.StepKind_STEP_KIND_CHILD)
		if err != nil {
			return nil, err
		}
		defer s.End()
		calls[i], children[i] = s, &Child[Out]{step: s.Name, start: s.child(string(job), in, options, false)}
		if err := s.Offer(ctx, children[i].start); err != nil {
			return nil, err
		}
	}
	for i, s := range calls {
		if _, err := s.Started(ctx, children[i].start); err != nil {
			return nil, err
		}
	}
	return children, nil
}

// child gives the action that starts a child run.
func (s *stepCall) child(job string, in any, options *options, detached bool) steps.Action {
	return func() (*pb.StepReport, error) {
		child := &pb.Child{Job: job, Params: maps.Clone(options.params), Key: options.key, Detached: detached}
		text, err := attempt.Encode("the child's input", in)
		if err == nil {
			child.Input, child.InputReference, err = s.attempt.Store(s.attempt.Stopped, "the child's input", text)
		}
		if err != nil {
			return nil, fmt.Errorf("step %s: %w", s.Name, err)
		}
		return &pb.StepReport{TimeoutUs: options.timeoutUs, Kind: &pb.StepReport_Child{Child: child}}, nil
	}
}

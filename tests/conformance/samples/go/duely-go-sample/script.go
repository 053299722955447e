package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"duely.invalid/duely"
)

type payment struct {
	ID     int64       `json:"id"`
	Amount json.Number `json:"amount"`
}

type exactInput struct {
	payment
	Job duely.Job[payment, payment]
}

func exact(ctx context.Context, in exactInput) (payment, error) {
	kept, err := duely.Step(ctx, "keep", func(context.Context) (payment, error) { return in.payment, nil })
	if err == nil {
		err = duely.Sleep(ctx, "nap", 300*time.Millisecond)
	}
	if err != nil || in.Job == "" {
		return kept, err
	}
	return duely.CallChild(ctx, "pass", in.Job, kept)
}

type operation struct {
	Op, Name, Gate, Key, Message string
	Length, Permanent, Detached  bool
	Value, Input                 any
	Bytes                        *int
	Fail                         int
	Retry                        *struct {
		Attempts int
		Backoff  millis `json:"backoff_ms"`
	}
	Inner    *operation
	MS       millis
	Until    *int64  `json:"until_ms"`
	Timeout  *millis `json:"timeout_ms"`
	Approval *struct {
		Count        int
		Role         string
		NotSubmitter bool `json:"not_submitter"`
		Description  string
	}
	Job               duely.Job[any, any]
	Params            map[string]string
	Inputs            []any
	Signals, Children []string
	Branches          [][]operation
	Ops, Catch        []operation
}

func (op operation) waitOptions() []duely.WaitOption {
	if op.Timeout == nil {
		return nil
	}
	return []duely.WaitOption{duely.WithTimeout(op.Timeout.duration())}
}

// orText gives value, unless the operation asks for a long string in its place.
func (op operation) orText(value any) any {
	if op.Bytes != nil {
		return strings.Repeat("x", *op.Bytes)
	}
	return value
}

type scriptInput struct {
	trace
	Ops []operation
}

type script struct {
	trace
	// children holds a *duely.Child[any] for each name.
	children sync.Map
}

func runScript(ctx context.Context, in scriptInput) ([]any, error) {
	attempt := duely.AttemptFrom(ctx)
	in.append("attempt", attempt.Number, attempt.FencingToken)
	if in.Ops == nil {
		data, err := os.ReadFile(in.File + ".ops")
		if err == nil {
			err = json.Unmarshal(data, &in.Ops)
		}
		if err != nil {
			return nil, err
		}
	}
	return (&script{trace: in.trace}).doAll(ctx, in.Ops)
}

func (s *script) doAll(ctx context.Context, ops []operation) ([]any, error) {
	values := []any{}
	for _, op := range ops {
		value, err := s.do(ctx, op)
		if err != nil {
			return nil, err
		}
		if op.Length {
			value = len(value.(string))
		}
		values = append(values, value)
	}
	return values, nil
}

func (s *script) do(ctx context.Context, op operation) (any, error) {
	switch op.Op {
	case "step":
		var options []duely.StepOption
		if op.Retry != nil {
			options = append(options, duely.WithRetry(duely.Retry{Attempts: op.Retry.Attempts, Backoff: op.Retry.Backoff.duration()}))
		}
		return duely.Step(ctx, op.Name, func(ctx context.Context) (any, error) { return s.work(ctx, op) }, options...)
	case "sleep":
		if op.Until != nil {
			return nil, duely.SleepUntil(ctx, op.Name, time.UnixMilli(*op.Until))
		}
		return nil, duely.Sleep(ctx, op.Name, op.MS.duration())
	case "wait":
		return duely.WaitFor[any](ctx, op.Name, op.waitOptions()...)
	case "approval":
		return duely.WaitForApproval(ctx, op.Name, duely.Approval(*op.Approval), op.waitOptions()...)
	case "call":
		options := []duely.ChildOption{duely.WithParams(op.Params), duely.WithKey(op.Key)}
		for _, option := range op.waitOptions() {
			options = append(options, option)
		}
		return duely.CallChild(ctx, op.Name, op.Job, op.orText(op.Input), options...)
	case "start":
		if op.Detached {
			return duely.StartDetached(ctx, op.Name, op.Job, op.Input)
		}
		child, err := duely.StartChild(ctx, op.Name, op.Job, op.Input)
		if err != nil {
			return nil, err
		}
		s.children.Store(op.Name, child)
		return child.RunID, nil
	case "result":
		return s.child(op.Name).Result(ctx)
	case "many":
		return duely.CallChildren(ctx, op.Name, op.Job, op.Inputs)
	case "first":
		return s.first(ctx, op)
	case "all":
		values := make([][]any, len(op.Branches))
		var branches []func(context.Context) error
		for i, ops := range op.Branches {
			branches = append(branches, func(ctx context.Context) (err error) {
				values[i], err = s.doAll(ctx, ops)
				return err
			})
		}
		return values, duely.Parallel(ctx, branches...)
	case "try":
		return s.try(ctx, op)
	case "swallow":
		defer func() { _ = recover() }()
		_, _ = s.doAll(ctx, op.Ops)
		return nil, nil
	case "gate":
		return nil, s.waitUntilTold(ctx, op.Gate)
	case "fail":
		return nil, errors.New(op.Message)
	}
	return nil, duely.Permanent(fmt.Errorf("unknown op %q", op.Op))
}

func (s *script) child(name string) *duely.Child[any] {
	child, _ := s.children.Load(name)
	return child.(*duely.Child[any])
}

func (s *script) work(ctx context.Context, op operation) (any, error) {
	s.append("run", op.Name, duely.StepKey(ctx))
	if op.Gate != "" {
		if err := s.waitUntilTold(ctx, op.Gate); err != nil {
			return nil, err
		}
	}
	if op.Inner != nil {
		if _, err := s.do(ctx, *op.Inner); err != nil {
			return nil, err
		}
	}
	if op.Fail > 0 {
		data, err := os.ReadFile(s.File)
		if err != nil {
			return nil, err
		}
		if strings.Count(string(data), "\nrun "+op.Name+" ") <= op.Fail {
			return fail(ctx, failure{Message: op.Name + " broke", Permanent: op.Permanent})
		}
	}
	return op.orText(op.Value), nil
}

func (s *script) first(ctx context.Context, op operation) (any, error) {
	var value any
	var cases []duely.Case
	for _, name := range op.Signals {
		cases = append(cases, duely.OnSignal(name, &value))
	}
	for _, name := range op.Children {
		cases = append(cases, duely.OnChild(s.child(name), &value))
	}
	if op.Approval != nil {
		cases = append(cases, duely.OnApproval(duely.Approval(*op.Approval), nil))
	}
	winner, err := duely.First(ctx, op.Name, cases, op.waitOptions()...)
	return map[string]any{"kind": winner.Kind, "name": orNull(winner.Name), "value": value}, err
}

var errorNames = map[error]string{
	duely.ErrStepFailed:  "step",
	duely.ErrChildFailed: "child",
	duely.ErrWaitTimeout: "timeout",
	duely.ErrRejected:    "rejected",
}

func (s *script) try(ctx context.Context, op operation) (any, error) {
	values, err := s.doAll(ctx, op.Ops)
	if errors.Is(err, duely.ErrCanceled) {
		_, undoErr := s.doAll(duely.UndoContext(ctx), op.Catch)
		return nil, cmp.Or(undoErr, err)
	}
	if failed, ok := errors.AsType[*duely.StepError](err); ok {
		_, err := s.doAll(ctx, op.Catch)
		return map[string]string{"error": errorNames[failed.Kind], "message": failed.Message}, err
	}
	return values, err
}

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"duely.invalid/duely"
)

func echo(_ context.Context, value json.RawMessage) (json.RawMessage, error) { return value, nil }

type pair struct{ A, B *int64 }

func (p pair) Validate() error {
	if p.A == nil || p.B == nil {
		return errors.New("a and b are required")
	}
	return nil
}

func add(_ context.Context, p pair) (int64, error) { return *p.A + *p.B, nil }

func orNull[T comparable](value T) *T {
	var zero T
	if value == zero {
		return nil
	}
	return &value
}

func describe(ctx context.Context, _ duely.None) (map[string]any, error) {
	attempt := duely.AttemptFrom(ctx)
	if attempt.Params == nil {
		attempt.Params = map[string]string{}
	}
	return map[string]any{
		"job":            attempt.Job,
		"run_id":         attempt.RunID,
		"task":           attempt.Task,
		"task_key":       attempt.TaskKey,
		"attempt_number": attempt.Number,
		"params":         attempt.Params,
		"shard":          attempt.Shard,
		"shards":         attempt.Shards,
		"step_name":      orNull(attempt.StepName),
		"fencing_token":  orNull(attempt.FencingToken),
		"traceparent":    orNull(attempt.Traceparent),
	}, nil
}

// millis is a duration in milliseconds.
type millis int64

func (m millis) duration() time.Duration { return time.Duration(m) * time.Millisecond }

type failure struct {
	Message    string
	Permanent  bool
	RetryAfter millis `json:"retry_after_ms"`
}

func fail(_ context.Context, how failure) (any, error) {
	err := errors.New(how.Message)
	if how.Permanent {
		return nil, duely.Permanent(err)
	}
	return nil, duely.RetryAfter(err, how.RetryAfter.duration())
}

func crash(context.Context, duely.None) (any, error) { panic("boom") }

func notJSON(context.Context, duely.None) (any, error) { return make(chan int), nil }

func text(_ context.Context, wanted struct{ Bytes int }) (string, error) {
	return strings.Repeat("x", wanted.Bytes), nil
}

type lines struct {
	Text  string
	Times int
}

func logLines(ctx context.Context, wanted lines) (any, error) {
	for number := range wanted.Times {
		duely.Logger(ctx).Info(fmt.Sprint(number, " ", wanted.Text))
	}
	return nil, nil
}

type secretUse struct {
	Name string
	Fail bool
}

func secret(ctx context.Context, use secretUse) (any, error) {
	value, err := duely.Secret(ctx, use.Name)
	if err != nil {
		return nil, err
	}
	duely.Logger(ctx).Info("secret " + value)
	if use.Fail {
		return nil, errors.New("secret " + value)
	}
	return map[string]any{"value": value, "length": len(value)}, nil
}

func count(ctx context.Context, how struct{ Fail bool }) (int, error) {
	state, err := duely.LoadState[int](ctx)
	if err == nil {
		err = duely.SaveState(ctx, state+1)
	}
	if err == nil && how.Fail {
		err = errors.New("told to fail")
	}
	return state + 1, err
}

func spin(_ context.Context, span struct{ MS millis }) (any, error) {
	for end := time.Now().Add(span.MS.duration()); time.Now().Before(end); {
	}
	return nil, nil
}

func block(_ context.Context, span struct{ MS millis }) (any, error) {
	time.Sleep(span.MS.duration())
	return nil, nil
}

func numbers(_ context.Context, wanted struct{ Count int }, emit func(int) error) error {
	for number := range wanted.Count {
		if err := emit(number); err != nil {
			return err
		}
	}
	return nil
}

func square(_ context.Context, item int) (int, error) {
	if item == 13 {
		return 0, duely.Permanent(errors.New("the item 13 always fails"))
	}
	return item * item, nil
}

func squareAll(_ context.Context, items []int) ([]int, error) {
	for i, item := range items {
		items[i] = item * item
	}
	return items, nil
}

type total struct {
	Sum    int `json:"sum"`
	Failed int `json:"failed"`
}

func sum(_ context.Context, outcomes iter.Seq2[duely.Outcome[int, int], error]) (all total, _ error) {
	for outcome, err := range outcomes {
		if err != nil {
			return all, err
		}
		all.Sum += outcome.Result
		if outcome.State != duely.Succeeded {
			all.Failed++
		}
	}
	return all, nil
}

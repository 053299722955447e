package duely_test

import (
	"context"
	"errors"
	"io"
	"sync"
	"testing"
	"time"

	"duely.invalid/duely"
	"duely.invalid/duely/duelytest"
)

// notes records which steps' functions have run.
type notes struct {
	mu  sync.Mutex
	ran []string
}

func (n *notes) do(ctx context.Context, name string) error {
	return duely.Do(ctx, name, func(context.Context) error {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.ran = append(n.ran, name)
		return nil
	})
}

func TestIgnoringASuspensionRunsNoFurtherStep(t *testing.T) {
	var n notes
	var seen []error
	run := start(t, duelytest.Options{}, func(ctx context.Context) (string, error) {
		defer func() { _ = recover() }()
		seen = append(seen, duely.Sleep(ctx, "nap", time.Hour), context.Cause(ctx))
		_ = n.do(context.WithoutCancel(ctx), "ship")
		_ = n.do(duely.UndoContext(ctx), "tidy")
		return "done", nil
	})
	equal(t, run.State(), duely.Waiting)
	equal(t, n.ran, []string(nil))
	_, err := run.Result()
	ok(t, err)
	equal(t, n.ran, []string{"ship", "tidy"})
	equal(t, seen, []error{duely.ErrSuspended, duely.ErrSuspended, nil, nil})
}

func TestAStepErrorIsTheSameOnReplay(t *testing.T) {
	var seen []error
	_, err := start(t, duelytest.Options{}, func(ctx context.Context) (int, error) {
		err := duely.Do(ctx, "read", func(context.Context) error { return duely.Permanent(io.EOF) })
		seen = append(seen, err)
		return 0, errors.Join(duely.Sleep(ctx, "nap", time.Hour), err)
	}).Result()
	fails(t, err, "step read: EOF", duely.ErrStepFailed, duely.ErrPermanent)
	want := &duely.StepError{Step: "read", Kind: duely.ErrStepFailed, Message: "EOF", Permanent: true}
	equal(t, seen, []error{want, want})
}

func TestAPanicFailsItsStepOrItsBranch(t *testing.T) {
	_, err := start(t, duelytest.Options{}, func(ctx context.Context) (int, error) {
		return 0, duely.Parallel(ctx,
			func(ctx context.Context) error { return duely.Do(ctx, "a", func(context.Context) error { panic("a") }) },
			func(context.Context) error { panic("b") },
		)
	}).Result()
	fails(t, err, "step a: panic: a\npanic: b", duely.ErrStepFailed, duely.ErrPanic)
}

func TestACancellationEndsEveryBranchButNotTheUndoing(t *testing.T) {
	var n notes
	var cause error
	branch := func(name string) func(context.Context) error {
		return func(ctx context.Context) error {
			_, _ = duely.WaitFor[duely.None](ctx, name)
			return n.do(ctx, "after "+name)
		}
	}
	run := start(t, duelytest.Options{}, func(ctx context.Context) (int, error) {
		err := errors.Join(n.do(ctx, "charge"), duely.Parallel(ctx, branch("a"), branch("b")))
		cause = context.Cause(ctx)
		undo := duely.UndoContext(ctx)
		return 0, errors.Join(err, duely.Sleep(undo, "cool off", time.Hour), n.do(undo, "refund"))
	})
	run.Cancel()
	equal(t, run.Waiting(), []string{"cool off"})
	_, err := run.Result()
	equal(t, err, duely.ErrCanceled)
	equal(t, cause, duely.ErrCanceled)
	equal(t, n.ran, []string{"charge", "refund"})
}

func TestPlainGoroutinesMayUseSteps(t *testing.T) {
	total, err := start(t, duelytest.Options{}, func(ctx context.Context) (int, error) {
		var values [2]int
		var errs [2]error
		var group sync.WaitGroup
		for i, name := range []string{"a", "b"} {
			group.Go(func() {
				if errs[i] = duely.Sleep(ctx, "nap "+name, time.Hour); errs[i] == nil {
					values[i], errs[i] = duely.Step(ctx, name, func(context.Context) (int, error) { return i + 1, nil })
				}
			})
		}
		group.Wait()
		return values[0] + values[1], errors.Join(errs[:]...)
	}).Result()
	ok(t, err)
	equal(t, total, 3)
}

func TestMisusedStepsFailForGood(t *testing.T) {
	for text, misuse := range map[string]func(context.Context) error{
		"UTF-8": func(ctx context.Context) error { return duely.Sleep(ctx, "\xff", 0) },
		"negative": func(ctx context.Context) error {
			return duely.Do(ctx, "a", nil, duely.WithRetry(duely.Retry{Attempts: -1}))
		},
		"invalid UTF-8": func(ctx context.Context) error {
			_, err := duely.WaitForApproval(ctx, "a", duely.Approval{Description: "\xff"})
			return err
		},
		"no case": func(ctx context.Context) error {
			_, err := duely.First(ctx, "a", nil)
			return err
		},
		"under way": func(ctx context.Context) error {
			return duely.Do(ctx, "a", func(context.Context) error { return duely.Sleep(ctx, "a", 0) })
		},
	} {
		_, err := start(t, duelytest.Options{}, func(ctx context.Context) (int, error) { return 0, misuse(ctx) }).Result()
		fails(t, err, text, duely.ErrPermanent)
	}
}

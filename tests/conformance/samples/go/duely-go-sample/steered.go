package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"duely.invalid/duely"
)

const tick = 20 * time.Millisecond

// trace is the file through which a test watches and steers a handler.
type trace struct{ File string }

func (t trace) append(words ...any) {
	file, err := os.OpenFile(t.File, os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		panic(err)
	}
	defer file.Close()
	if _, err := fmt.Fprintln(file, words...); err != nil {
		panic(err)
	}
}

func (t trace) isTold(order string) bool {
	_, err := os.Stat(t.File + "." + order)
	return err == nil
}

func (t trace) waitUntilTold(ctx context.Context, order string) error {
	for ctx.Err() == nil && !t.isTold(order) {
		pause(ctx)
	}
	return context.Cause(ctx)
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(tick):
	}
}

type holding struct {
	trace
	Lock       string
	Checkpoint any
	Progress   *float64
	Ticks      bool
}

func hold(ctx context.Context, how holding) (any, error) {
	how.append("started")
	checkpoint, err := duely.LoadCheckpoint[any](ctx)
	if err != nil {
		return nil, err
	}
	var lock *duely.Lock
	if how.Lock != "" {
		if lock, err = duely.AcquireLock(ctx, how.Lock); err != nil {
			if ctx.Err() != nil {
				how.append("stopped")
			}
			return nil, err
		}
		how.append("locked", lock.FencingToken)
	}
	if how.Checkpoint != nil && checkpoint == nil {
		if err := duely.SaveCheckpoint(ctx, how.Checkpoint); err != nil {
			return nil, err
		}
	}
	if how.Progress != nil {
		duely.Progress(ctx, *how.Progress, "holding")
		duely.Logger(ctx).Info("holding")
	}
	for pause(ctx); ctx.Err() == nil; pause(ctx) {
		if lock != nil && how.isTold("release") {
			lock.Release()
			lock = nil
			how.append("released")
		}
		if how.isTold("go") {
			how.append("done")
			attempt := duely.AttemptFrom(ctx)
			return map[string]any{"attempt_number": attempt.Number, "fencing_token": orNull(attempt.FencingToken), "checkpoint": checkpoint}, nil
		}
		if how.Ticks {
			duely.Progress(ctx, 0.5, "")
		}
	}
	how.append("stopped")
	return nil, nil
}

func deaf(_ context.Context, t trace) (any, error) {
	t.append("started")
	time.Sleep(time.Hour)
	return nil, nil
}

type twoLocks struct {
	trace
	First, Second string
}

func lockTwice(ctx context.Context, locks twoLocks) ([]uint64, error) {
	first, err := duely.AcquireLock(ctx, locks.First)
	if err != nil {
		return nil, err
	}
	defer first.Release()
	locks.append("locked")
	if err := locks.waitUntilTold(ctx, "go"); err != nil {
		return nil, err
	}
	second, err := duely.AcquireLock(ctx, locks.Second)
	if err != nil {
		return nil, err
	}
	defer second.Release()
	return []uint64{first.FencingToken, second.FencingToken}, nil
}

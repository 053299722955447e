package duely_test

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"time"

	"duely.invalid/duely"
	"duely.invalid/duely/duelytest"
)

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fails checks that err has the text, and matches each target.
func fails(t *testing.T, err error, text string, targets ...error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got the error %v, want one with %q", err, text)
	}
	for _, target := range targets {
		if !errors.Is(err, target) {
			t.Errorf("%v does not match %v", err, target)
		}
	}
}

// start runs a function that has no input, with no server.
func start[Out any](t *testing.T, options duelytest.Options, fn func(context.Context) (Out, error)) *duelytest.Run[Out] {
	t.Helper()
	app := duely.NewApp("test")
	job := duely.Handle(app, "test", func(ctx context.Context, _ duely.None) (Out, error) { return fn(ctx) })
	return duelytest.Start(duelytest.New(t, app), job, duely.None{}, options)
}

// echoAs gives JSON to a handler that takes and returns a T.
func echoAs[T any](t *testing.T, input string) (string, error) {
	app := duely.NewApp("test")
	duely.Handle(app, "echo", func(_ context.Context, in T) (T, error) { return in, nil })
	out, err := duelytest.Call(duelytest.New(t, app), duely.Job[json.RawMessage, json.RawMessage]("echo"), []byte(input))
	return string(out), err
}

type positive int

func (p positive) Validate() error {
	if p <= 0 {
		return io.ErrShortBuffer
	}
	return nil
}

func TestNumbersKeepTheirDigitsEvenUntyped(t *testing.T) {
	const input = `{"amount":12345678901234567890.123456789012345678,"id":9007199254740993,"text":"<&>"}`
	out, err := echoAs[any](t, input)
	ok(t, err)
	equal(t, out, input)
}

func TestInputThatDoesNotFitFailsForGood(t *testing.T) {
	_, err := echoAs[Order](t, `{"id":"x"}`)
	fails(t, err, "Order.id", duely.ErrPermanent)
	_, err = echoAs[Order](t, "null")
	fails(t, err, "there is none", duely.ErrPermanent)
	_, err = echoAs[positive](t, "0")
	fails(t, err, "not valid", duely.ErrPermanent, io.ErrShortBuffer)
	_, err = echoAs[*positive](t, "0")
	fails(t, err, "not valid")
	out, err := echoAs[*positive](t, "null")
	ok(t, err)
	equal(t, out, "")
}

func TestAPanicIsAFailureWithItsStackInTheLog(t *testing.T) {
	run := start(t, duelytest.Options{}, func(context.Context) (int, error) { panic(io.EOF) })
	_, err := run.Result()
	fails(t, err, "panic: EOF", duely.ErrPanic, io.EOF)
	if log := run.Report().Log; !strings.Contains(log, "handler_test.go") {
		t.Errorf("no stack in %q", log)
	}
}

func TestAResultThatGRPCCannotCarryFailsForGood(t *testing.T) {
	_, err := start(t, duelytest.Options{}, func(context.Context) (json.RawMessage, error) { return []byte("\"\xff\""), nil }).Result()
	fails(t, err, "not UTF-8", duely.ErrPermanent)
}

func TestTheContextGivesTheAttempt(t *testing.T) {
	due := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	options := duelytest.Options{Params: map[string]string{"day": "mon"}, State: 4, Checkpoint: "half", Attempt: 2, Shard: 1, Shards: 3, FencingToken: 7, Due: due, BusyLocks: []string{"busy"}}
	run := start(t, options, func(ctx context.Context) (string, error) {
		equal(t, duely.AttemptFrom(ctx), duely.Attempt{
			Job: "test", RunID: "r-1", Task: "main", TaskKey: "r-1/main", Number: 2, Due: due,
			Params: options.Params, Shard: 1, Shards: 3, FencingToken: 7, Worker: "duelytest",
		})
		duely.Progress(ctx, 7, "bad \xff byte")
		brief, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		_, busy := duely.AcquireLock(brief, "busy")
		equal(t, errors.Is(busy, context.DeadlineExceeded), true)
		equal(t, errors.Is(duely.SaveCheckpoint(ctx, strings.Repeat("x", 64<<10)), duely.ErrPermanent), true)
		_, lockErr := duely.AcquireLock(ctx, "free")
		state, stateErr := duely.LoadState[int](ctx)
		checkpoint, err := duely.LoadCheckpoint[string](ctx)
		return checkpoint, errors.Join(lockErr, stateErr, err, duely.SaveState(ctx, state+1), duely.SaveCheckpoint(ctx, "all"))
	})
	checkpoint, err := run.Result()
	ok(t, err)
	equal(t, checkpoint, "half")
	equal(t, run.Report(), duelytest.Report{
		Progress: 1, ProgressMessage: "bad \uFFFD byte", State: "5", Checkpoint: `"all"`, Locks: []string{"free"}, Attempts: 1,
	})
}

func TestAStoppedContextHasACause(t *testing.T) {
	var cause, undone error
	start(t, duelytest.Options{Canceled: true}, func(ctx context.Context) (int, error) {
		cause, undone = context.Cause(ctx), context.Cause(duely.UndoContext(ctx))
		return 1, nil
	})
	fails(t, cause, "canceled", duely.ErrCanceled, duely.ErrStopped, context.Canceled)
	equal(t, undone, cause)
}

func TestOutsideAHandler(t *testing.T) {
	equal(t, duely.Sleep(t.Context(), "nap", 0), duely.ErrNoAttempt)
	equal(t, duely.AttemptFrom(t.Context()), duely.Attempt{})
	equal(t, duely.Logger(t.Context()), slog.Default())
}

func TestSecretsAreMaskedInEveryForm(t *testing.T) {
	const secret = "a \"b\" <c>\x01\nsecond line"
	run := start(t, duelytest.Options{Secrets: map[string]string{"KEY": secret}}, func(ctx context.Context) (map[string]string, error) {
		value, err := duely.Secret(ctx, "KEY")
		duely.Logger(ctx).WithGroup("g").Info(url.QueryEscape(value), "key", value, "line", "x second line")
		return map[string]string{"key": `\"` + value}, err
	})
	result, err := run.Result()
	ok(t, err)
	equal(t, result, map[string]string{"key": `\"***`})
	equal(t, run.Report().Log, `INFO *** g.key="***" g.line="x ***"`+"\n")
}

func TestTheLogHandlerWritesToBothLogs(t *testing.T) {
	var own strings.Builder
	logger := slog.New(duely.NewLogHandler(slog.NewTextHandler(&own, &slog.HandlerOptions{Level: slog.LevelWarn}))).With("app", "shop")
	run := start(t, duelytest.Options{}, func(ctx context.Context) (int, error) {
		logger.DebugContext(ctx, "neither")
		logger.InfoContext(ctx, "attempt", "n", 1)
		logger.WarnContext(ctx, "both")
		return 0, nil
	})
	equal(t, run.Report().Log, "INFO attempt app=shop n=1\nWARN both app=shop\n")
	_, line, _ := strings.Cut(own.String(), " ")
	equal(t, line, "level=WARN msg=both app=shop job=test run=r-1 task=main\n")
}

func TestASplitCannotDropAnItemByIgnoringItsError(t *testing.T) {
	app := duely.NewApp("test")
	split := func(_ context.Context, _ duely.None, emit func(any) error) error {
		_, _ = emit(func() {}), emit(1)
		return nil
	}
	job := duely.HandleMap(app, "map", duely.Map(split, duely.Each(func(context.Context, any) (int, error) { return 0, nil })))
	_, err := duelytest.Call(duelytest.New(t, app), job, duely.None{})
	fails(t, err, "an item cannot be written as JSON", duely.ErrPermanent)
}

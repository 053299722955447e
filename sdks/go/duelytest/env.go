// Package duelytest tests handlers: in an [Env], which needs no server and skips time, or against
// a [Server], which is a real one.
package duelytest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"duely.invalid/duely"
	"duely.invalid/duely/internal/attempt"
	pb "duely.invalid/duely/internal/workerpb"
)

// Env runs an application's jobs in memory, on a clock of its own. Use it from the test's goroutine.
//
// Each call returns once every run has ended or waits. Attempts run one at a time, and values go
// through JSON as on a worker. A step's own retries and the timeouts of waits apply. A job's retries,
// timeouts, schedule and limits do not.
type Env struct {
	// Replay runs a handler again from the top after each step, and once more at its end. A side
	// effect outside a step then happens many times. The test fails if a replay misses a step that
	// an earlier attempt took, or gives another result.
	Replay bool

	t     testing.TB
	app   *duely.App
	fakes *duely.App

	// mu guards the rest, and all runs, from the handlers' goroutines.
	mu   sync.Mutex
	now  time.Time
	runs []*run
}

// Options sets up a run. Its zero value is a plain first attempt.
type Options struct {
	// Params go over those of the declared job.
	Params  map[string]string
	Secrets map[string]string
	// State is what the job's last run saved, and Checkpoint what an earlier attempt did.
	State, Checkpoint any
	// Attempt is the first attempt's number.
	Attempt       int
	Shard, Shards int
	FencingToken  uint64
	// Due defaults to the environment's time.
	Due time.Time
	// BusyLocks are never free.
	BusyLocks []string
	// Canceled starts the handler with its context ended. To cancel a run that waits, use [Run.Cancel].
	Canceled bool
}

// New makes an environment whose clock starts at the present time.
func New(t testing.TB, app *duely.App) *Env {
	return &Env{t: t, app: app, fakes: duely.NewApp("fakes"), now: time.Now()}
}

// Fake makes fn run in place of a job, such as a child that another application handles.
func Fake[In, Out any](env *Env, job duely.Job[In, Out], fn func(context.Context, In) (Out, error)) {
	duely.Handle(env.fakes, job, fn)
}

// Start starts a run, and returns once it has ended or waits. A map job runs all of its phases.
func Start[In, Out any](env *Env, job duely.Job[In, Out], in In, options Options) *Run[Out] {
	env.t.Helper()
	input := env.encode("the input", in)
	var r *run
	env.change(func() (err error) {
		r, err = env.newRun(string(job), input, options)
		return err
	})
	return &Run[Out]{r}
}

// Call is [Start] with no options, and then [Run.Result].
func Call[In, Out any](env *Env, job duely.Job[In, Out], in In) (Out, error) {
	env.t.Helper()
	return Start(env, job, in, Options{}).Result()
}

// Now returns the environment's time.
func (e *Env) Now() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.now
}

// Advance moves the clock on, and ends each sleep, backoff and timeout on the way at its own time.
func (e *Env) Advance(duration time.Duration) {
	e.t.Helper()
	end := e.Now().Add(max(duration, 0))
	for next, ok := e.nextTimer(); ok && !next.After(end); next, ok = e.nextTimer() {
		e.moveTo(next)
	}
	e.moveTo(end)
}

func (e *Env) moveTo(now time.Time) {
	e.t.Helper()
	e.change(func() error {
		e.now = now
		return nil
	})
}

func (e *Env) nextTimer() (next time.Time, ok bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, r := range e.runs {
		for _, s := range r.waiting() {
			if !s.until.IsZero() && (!ok || s.until.Before(next)) {
				next, ok = s.until, true
			}
		}
	}
	return next, ok
}

// change makes a change, and runs all that follows from it. An error fails the test.
func (e *Env) change(change func() error) {
	e.t.Helper()
	e.mu.Lock()
	err := change()
	e.mu.Unlock()
	if err != nil {
		e.t.Fatal("duelytest: ", err)
	}
	for t := e.nextTask(); t != nil; t = e.nextTask() {
		if err := t.attempt(); err != nil {
			e.t.Fatal("duelytest: ", err)
		}
	}
}

func (e *Env) nextTask() *task {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, r := range e.runs {
		for _, s := range r.waiting() {
			s.settle()
		}
	}
	// The latest run first, so that children end before their parent is run again.
	for _, r := range slices.Backward(e.runs) {
		for _, t := range r.tasks[r.finished:] {
			if t.ready {
				return t
			}
		}
	}
	return nil
}

func (e *Env) newRun(name, input string, options Options) (*run, error) {
	job, err := attempt.Lookup(e.fakes, name)
	if err == nil && job.Handlers == nil {
		job, err = attempt.Lookup(e.app, name)
	}
	if err != nil {
		return nil, err
	}
	if job.Handlers == nil {
		return nil, fmt.Errorf("the application has no handler %s; add it, or use Fake", name)
	}
	params := map[string]string{}
	maps.Copy(params, job.Params)
	maps.Copy(params, options.Params)
	options.Params, options.Due = params, cmp.Or(options.Due, e.now)
	r := &run{env: e, id: fmt.Sprint("r-", len(e.runs)+1), name: name, job: job, options: options}
	if r.state, err = attempt.Encode("the state", options.State); err != nil {
		return nil, err
	}
	if r.checkpoint, err = attempt.Encode("the checkpoint", options.Checkpoint); err != nil {
		return nil, err
	}
	if job.Handlers[pb.Phase_PHASE_SPLIT] != nil {
		r.addTask("split", pb.Phase_PHASE_SPLIT, input)
	} else {
		r.addTask("main", pb.Phase_PHASE_MAIN, input)
	}
	r.tasks[0].checkpoint = r.checkpoint
	e.runs = append(e.runs, r)
	return r, nil
}

func (e *Env) encode(what string, value any) string {
	e.t.Helper()
	text, err := attempt.Encode(what, value)
	if err == nil {
		err = attempt.CheckSize(what, text, maxBody)
	}
	if err != nil {
		e.t.Fatal("duelytest: ", err)
	}
	return text
}

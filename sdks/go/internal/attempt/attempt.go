// Package attempt runs a handler for one attempt, on a worker or in a test.
package attempt

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"duely.invalid/duely/internal/fault"
	"duely.invalid/duely/internal/steps"
	pb "duely.invalid/duely/internal/workerpb"
)

const (
	maxErrorBytes    = 4096
	maxProgressBytes = 256
	maxRetryAfter    = 24 * time.Hour
)

// Host is whatever stands between an attempt and the server.
type Host interface {
	steps.Host
	Write(text string)
	Progress(fraction float64, message string)
	SaveCheckpoint(text string)
	// Touch puts off the stall timeout.
	Touch()
	Lock(ctx context.Context, name string) (token uint64, release func(), err error)
	// SendItems returns once the chunk is committed.
	SendItems(ctx context.Context, chunk *pb.Items) error
	// ReadOutcomes gives blocks of text until yield returns false.
	ReadOutcomes(ctx context.Context, yield func([]byte) bool) error
	ReadValue(ctx context.Context, reference string) (string, error)
	WriteValue(ctx context.Context, text string) (reference string, err error)
}

// Handler is a user's function with its types erased. It gives its result as JSON, or "" for none.
type Handler func(context.Context, *Attempt) (string, error)

// Handlers holds the functions that one handler's name stands for.
type Handlers map[pb.Phase]Handler

// Job is what a test with no server needs to know of a handler, and of its job if that is declared.
type Job struct {
	Handlers         Handlers
	Params           map[string]string
	Batch, MaxFailed int
}

// Lookup lets the package duelytest look into a *duely.App. The package duely sets it.
var Lookup func(app any, name string) (Job, error)

// Attempt is what a handler can reach through its context. Its fields are set before Run.
type Attempt struct {
	Start *pb.Start
	Input string
	// Worker is the worker's name.
	Worker string
	// Logger is the worker's own, which says whether debug records are wanted.
	Logger            *slog.Logger
	MaxValue, MaxBody int
	Host              Host
	Steps             *steps.Journal

	// Alive ends when the attempt is reported, and Stopped as soon as it must stop. The handler's
	// own context also ends when it meets its run's cancellation.
	Alive, Stopped context.Context
	handler        context.Context
	end, stop      context.CancelCauseFunc

	secrets map[string]string
	mask    mask

	mu    sync.Mutex
	state *string
	items uint32
}

type contextKey struct{}

// New makes an attempt whose contexts have the values of base.
func New(base context.Context, start *pb.Start, host Host) *Attempt {
	a := &Attempt{Start: start, Input: start.GetInput(), Host: host}
	a.Alive, a.end = context.WithCancelCause(context.WithValue(context.WithoutCancel(base), contextKey{}, a))
	a.Stopped, a.stop = context.WithCancelCause(a.Alive)
	var cancel context.CancelCauseFunc
	a.handler, cancel = context.WithCancelCause(a.Stopped)
	a.Steps = steps.NewJournal(a.Stopped, host, start.GetCancelled(), func() { cancel(fault.ErrCanceled) })
	return a
}

// From gives the attempt that a context belongs to, or nil.
func From(ctx context.Context) *Attempt {
	a, _ := ctx.Value(contextKey{}).(*Attempt)
	return a
}

// Stop tells the handler that the attempt must stop.
func (a *Attempt) Stop(ending pb.Ending) { a.stop(fault.Cause(ending)) }

// End releases whatever still waits on the attempt's behalf.
func (a *Attempt) End() { a.end(fault.ErrStopped) }

// SetSecrets gives the attempt its secrets, which are masked from then on.
func (a *Attempt) SetSecrets(secrets map[string]string) {
	a.secrets, a.mask = secrets, newMask(secrets)
}

// Secret gives a secret that the job lists.
func (a *Attempt) Secret(name string) (string, bool) {
	value, ok := a.secrets[name]
	return value, ok
}

// Run calls the handler. It gives the outcome, and the error that the outcome was made from.
func (a *Attempt) Run(handler Handler) (*pb.Outcome, error) {
	outcome := &pb.Outcome{Ending: pb.Ending_ENDING_SUCCEEDED}
	err := fault.Catch(func() error {
		text, err := handler(a.handler, a)
		if err == nil {
			outcome.Result, outcome.ResultReference, err = a.Store(a.Stopped, "the result", a.MaskJSON(text))
		}
		return err
	})
	switch {
	case err == nil:
		a.mu.Lock()
		defer a.mu.Unlock()
		outcome.State, outcome.Items = a.state, a.items
		return outcome, nil
	case errors.Is(err, context.Canceled) && errors.Is(context.Cause(a.handler), fault.ErrCanceled):
		return &pb.Outcome{Ending: pb.Ending_ENDING_CANCELLED}, err
	}
	return a.Failed(err), err
}

// Failed gives the outcome for an error, and logs the stack of a panic.
func (a *Attempt) Failed(err error) *pb.Outcome {
	if p, ok := errors.AsType[*fault.Panic](err); ok {
		a.Log(fmt.Sprintf("%v\n\n%s", p, p.Stack))
	}
	outcome := &pb.Outcome{
		Ending: pb.Ending_ENDING_FAILED,
		// Unlike err.Error, Sprint survives a nil pointer.
		Error:   a.clean(fmt.Sprint(err), maxErrorBytes),
		NoRetry: errors.Is(err, fault.ErrPermanent),
	}
	if outcome.Error == "" {
		outcome.Error = fmt.Sprintf("%T", err)
	}
	if delayed, ok := errors.AsType[*fault.Delayed](err); ok {
		outcome.RetryAfterUs = min(max(delayed.Wait, 0), maxRetryAfter).Microseconds()
	}
	return outcome
}

// Store gives what a report holds for a value: its text or, if it is large, a reference.
func (a *Attempt) Store(ctx context.Context, what, text string) (inline, reference string, err error) {
	if len(text) <= a.MaxValue {
		return text, "", nil
	}
	if err := CheckSize(what, text, max(a.MaxBody, a.MaxValue)); err != nil {
		return "", "", err
	}
	if reference, err = a.Host.WriteValue(ctx, text); err != nil {
		return "", "", fmt.Errorf("cannot store %s: %w", what, err)
	}
	return "", reference, nil
}

// CheckSize refuses a value that is longer than limit.
func CheckSize(what, text string, limit int) error {
	if len(text) <= limit {
		return nil
	}
	words := fmt.Sprint(limit>>10, " KiB")
	if limit >= 1<<20 {
		words = fmt.Sprint(limit>>20, " MiB")
	}
	return fault.Permanentf("%s is over the limit of %s: %d bytes", what, words, len(text))
}

// MaskJSON hides the attempt's secrets in the strings of a value.
func (a *Attempt) MaskJSON(text string) string { return a.mask.json(text) }

// Log adds text to the attempt's log.
func (a *Attempt) Log(text string) { a.Host.Write(a.clean(text, math.MaxInt)) }

// Progress reports progress, of a fraction from 0 to 1.
func (a *Attempt) Progress(fraction float64, message string) {
	a.Host.Progress(fraction, a.clean(message, maxProgressBytes))
}

// SetState sets the state that a success reports.
func (a *Attempt) SetState(text string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.state = &text
}

// SendItems reports a split's next items. Calls must not overlap.
func (a *Attempt) SendItems(items []string) error {
	a.mu.Lock()
	first := a.items
	a.items += uint32(len(items))
	a.mu.Unlock()
	return a.Host.SendItems(a.Stopped, &pb.Items{First: first, Items: items})
}

// clean masks text, and makes it UTF-8 of at most limit bytes, since gRPC sends no other.
func (a *Attempt) clean(text string, limit int) string {
	text = strings.ToValidUTF8(a.mask.text(text), "\uFFFD")
	if len(text) <= limit {
		return text
	}
	end := limit - len("…")
	for !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end] + "…"
}

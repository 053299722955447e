// Package fault defines the errors that decide how an attempt or a step ends.
package fault

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	pb "duely.invalid/duely/internal/workerpb"
)

// The package duely exports and documents these.
var (
	ErrPermanent   = errors.New("permanent failure")
	ErrPanic       = errors.New("panic")
	ErrLockRefused = errors.New("lock refused")

	ErrCanceled    = Mark(errors.New("the run was canceled"), context.Canceled)
	ErrStopped     = Mark(errors.New("the attempt was stopped"), context.Canceled)
	ErrSuspended   = Mark(errors.New("the attempt gave its slot back, to wait"), ErrStopped)
	ErrTimedOut    = Mark(errors.New("the attempt timed out"), ErrStopped)
	ErrStalled     = Mark(errors.New("the attempt stalled"), ErrStopped)
	ErrInterrupted = Mark(errors.New("the worker is shutting down"), ErrStopped)
	ErrLost        = Mark(errors.New("the worker lost its cluster or a lock"), ErrStopped)
)

// ErrGoexit stands for the outcome of a function that neither returned nor panicked.
var ErrGoexit = errors.New("the handler called runtime.Goexit")

// Cause gives the cause with which the context of a stopped attempt ends.
func Cause(ending pb.Ending) error {
	switch ending {
	case pb.Ending_ENDING_CANCELLED:
		return Mark(ErrCanceled, ErrStopped)
	case pb.Ending_ENDING_SUSPENDED:
		return ErrSuspended
	case pb.Ending_ENDING_TIMED_OUT:
		return ErrTimedOut
	case pb.Ending_ENDING_STALLED:
		return ErrStalled
	case pb.Ending_ENDING_INTERRUPTED:
		return ErrInterrupted
	case pb.Ending_ENDING_LOST:
		return ErrLost
	}
	return ErrStopped
}

type marked struct{ err, mark error }

func (m *marked) Error() string        { return m.err.Error() }
func (m *marked) Unwrap() error        { return m.err }
func (m *marked) Is(target error) bool { return errors.Is(m.mark, target) }

// Mark gives an error that reads as err, and that also matches mark.
func Mark(err, mark error) error { return &marked{err, mark} }

// Permanentf formats an error that no retry would mend.
func Permanentf(format string, args ...any) error {
	return Mark(fmt.Errorf(format, args...), ErrPermanent)
}

// Delayed asks for a wait before the next try.
type Delayed struct {
	Err  error
	Wait time.Duration
}

func (d *Delayed) Error() string { return d.Err.Error() }
func (d *Delayed) Unwrap() error { return d.Err }

// Panic is a panic that [Catch] recovered.
type Panic struct {
	Value any
	Stack []byte
}

func (p *Panic) Error() string { return fmt.Sprint("panic: ", p.Value) }

// Is makes it match [ErrPanic].
func (p *Panic) Is(target error) bool { return target == ErrPanic }

func (p *Panic) Unwrap() error {
	err, _ := p.Value.(error)
	return err
}

// Catch calls f, and turns its panic into an error.
func Catch(f func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = &Panic{value, debug.Stack()}
		}
	}()
	err = f()
	// This walks the whole chain, so that a nil pointer in it panics here and not in a later errors.Is.
	_ = errors.Is(err, ErrGoexit)
	return err
}

package duely

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"duely.invalid/duely/internal/fault"
)

// The causes with which a handler's context ends. Steps and locks return them too. Each also
// matches [context.Canceled].
var (
	// ErrStopped matches every cause for which the attempt is over. The handler should return:
	// nothing that it does now changes how the attempt ends, and no further step runs.
	ErrStopped = fault.ErrStopped
	// ErrSuspended says that the handler only waits for steps, and will be run again after that.
	ErrSuspended = fault.ErrSuspended
	// ErrTimedOut says that the attempt has used up its job's timeout.
	ErrTimedOut = fault.ErrTimedOut
	// ErrStalled says that the attempt has shown no sign of work for its job's stall timeout.
	ErrStalled = fault.ErrStalled
	// ErrInterrupted says that the worker's drain has run out.
	ErrInterrupted = fault.ErrInterrupted
	// ErrLost says that the worker is cut off or has lost a lock. The task may start elsewhere
	// within half a second.
	ErrLost = fault.ErrLost
	// ErrCanceled says that the run was canceled. See [UndoContext].
	ErrCanceled = fault.ErrCanceled
)

// The ways in which a step ends badly. A [*StepError] matches one of them.
var (
	// ErrStepFailed says that a step's function failed in its last try, or that the server refused the step.
	ErrStepFailed = errors.New("step failed")
	// ErrChildFailed says that a child run did not succeed, or could not be started.
	ErrChildFailed = errors.New("child run failed")
	// ErrWaitTimeout says that a wait has reached the limit set by [WithTimeout].
	ErrWaitTimeout = errors.New("wait timed out")
	// ErrRejected says that someone rejected an approval.
	ErrRejected = errors.New("approval rejected")
)

var (
	// ErrPermanent matches an error that is not retried, such as one from [Permanent].
	ErrPermanent = fault.ErrPermanent
	// ErrPanic matches the error that a panic in a handler, or in a function of [Parallel], becomes.
	ErrPanic = fault.ErrPanic
	// ErrLockRefused says that the server will not give a lock, as when that would be a deadlock.
	ErrLockRefused = fault.ErrLockRefused
	// ErrNoAttempt says that a function for handlers was given a context that is not a handler's.
	ErrNoAttempt = errors.New("the context does not come from a handler")
	// ErrUnreachable says that no master answered a client.
	ErrUnreachable = errors.New("no master answers")
	// ErrUncertain says that the answer to a client's request was lost.
	ErrUncertain = errors.New("the request may or may not have taken effect")
)

// Permanent marks an error so that the attempt or the step that returns it is not retried.
// It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return fault.Mark(err, ErrPermanent)
}

// RetryAfter marks an error so that the next try, if there is one, comes no sooner than after wait,
// which counts for a day at most. It returns nil for nil.
func RetryAfter(err error, wait time.Duration) error {
	if err == nil {
		return nil
	}
	return &fault.Delayed{Err: err, Wait: wait}
}

// StepError is how a step ended badly. It is made from the server's record, and so is the same on
// every replay. For that reason it does not wrap the error that the step's function returned.
type StepError struct {
	// Step is the step's name, with "#2" and so on for a name that is used again.
	Step string
	// Kind is [ErrStepFailed], [ErrChildFailed], [ErrWaitTimeout] or [ErrRejected].
	Kind    error
	Message string
	// Child is the id of the step's child run, if it has one.
	Child string
	// Permanent says that the job is not retried if its handler returns this error.
	Permanent bool
}

func (e *StepError) Error() string {
	prefix := "step " + e.Step + ": "
	return prefix + strings.TrimPrefix(e.Message, prefix)
}

// Is makes the error match its Kind, and [ErrPermanent] if it is permanent.
func (e *StepError) Is(target error) bool {
	return target == e.Kind || e.Permanent && target == ErrPermanent
}

// DeclarationError is a mistake in a job or a handler. Several are joined with [errors.Join].
type DeclarationError struct {
	// Job is empty if the mistake concerns the whole application.
	Job string
	// Source names the function, and where it was declared.
	Source string
	// Message names the field and the cause.
	Message string
}

func (e *DeclarationError) Error() string { return e.Source + ": " + e.Message }

// RefusedError is the server's refusal of a request or of a worker.
type RefusedError struct {
	Code    codes.Code
	Message string
}

func (e *RefusedError) Error() string { return e.Message }

// GRPCStatus lets [status.Code] read the error.
func (e *RefusedError) GRPCStatus() *status.Status { return status.New(e.Code, e.Message) }

func refusal(s *status.Status) error { return &RefusedError{s.Code(), s.Message()} }

// RunError says that a run ended without success.
type RunError struct {
	Run *Run
}

func (e *RunError) Error() string {
	run := e.Run
	text := fmt.Sprintf("run %s of %s ended as %s", run.ID, run.Job, run.State)
	if run.Reason != "" {
		text += ": " + run.Reason
	}
	if !strings.Contains(run.Reason, run.Error) {
		text += ": " + run.Error
	}
	return text
}

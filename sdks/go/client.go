package duely

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/attempt"
)

const (
	longestPoll = 20 * time.Second
	// unkeyedWait is short because a submission without a key cannot be repeated, so a failover
	// during its wait loses the run's id.
	unkeyedWait = 100 * time.Millisecond
	// tagsFormat is the first format with a run's tags and priority, and with finding runs by tag,
	// key or parameter.
	tagsFormat = 2
)

// Client submits, awaits, signals and cancels runs, and emits events. It is safe for concurrent use.
// The methods of [Job] are its typed calls.
//
// If a master fails, the client tries the next, and waits out a failover. It repeats a request only
// if that is harmless, and otherwise returns [ErrUncertain]. So give submissions [WithKey].
type Client struct {
	namespace string
	masters   *masters
	api       duelypb.SchedulerClient
	// Once a cluster has stored something of tagsFormat, no older master can join it.
	formatIsStored atomic.Bool
}

// NewClient checks the settings. The client connects when it is first used.
func NewClient(config Config) (*Client, error) {
	endpoint, err := config.endpoint()
	if err != nil {
		return nil, err
	}
	m := &masters{endpoint: endpoint, patience: cmp.Or(config.Patience, 30*time.Second)}
	return &Client{namespace: cmp.Or(config.Namespace, "default"), masters: m, api: duelypb.NewSchedulerClient(m)}, nil
}

// Close closes the client's connections.
func (c *Client) Close() error { return c.masters.endpoint.Close() }

// API returns every method of the API, with the client's token, failover and errors. Each request
// names its own namespace.
func (c *Client) API() duelypb.SchedulerClient { return c.api }

// Submission is a run for [Client.SubmitAll]. [Job.Submission] makes it.
type Submission struct {
	job     string
	input   any
	options *options
}

// Submitted is a run that is stored.
type Submitted struct {
	ID string
	// Duplicate says that the key was known, so that this is the earlier run.
	Duplicate bool
}

// Submission describes a run of the job, and submits nothing.
func (j Job[In, Out]) Submission(in In, opts ...SubmitOption) Submission {
	return Submission{string(j), in, gather(opts)}
}

// Submit stores a run of the job, durably.
func (j Job[In, Out]) Submit(ctx context.Context, client *Client, in In, opts ...SubmitOption) (Submitted, error) {
	submitted, err := client.SubmitAll(ctx, j.Submission(in, opts...))
	if err != nil {
		return Submitted{}, err
	}
	return submitted[0], nil
}

// Result waits for the result of one of the job's runs. If the run does not succeed, the error is a
// [*RunError]. If ctx ends first, the run goes on.
func (j Job[In, Out]) Result(ctx context.Context, client *Client, runID string) (result Out, err error) {
	run, err := client.Wait(ctx, runID)
	if err != nil {
		return result, err
	}
	return resultOf[Out](run)
}

func resultOf[Out any](run *Run) (result Out, err error) {
	if run.State != Succeeded {
		return result, &RunError{run}
	}
	if err := attempt.Decode(run.Proto.Result, &result); err != nil {
		return result, fmt.Errorf("cannot read the result of run %s: %w", run.ID, err)
	}
	return result, nil
}

// Call is [Job.Submit], and then [Job.Result]. For a run that ends soon, that takes one request. A
// handler calls another job with [CallChild] instead.
func (j Job[In, Out]) Call(ctx context.Context, client *Client, in In, opts ...SubmitOption) (result Out, err error) {
	submission, wait := j.Submission(in, opts...), unkeyedWait
	if submission.options.key != "" {
		wait = longestPoll
	}
	if deadline, ok := ctx.Deadline(); ok {
		// The run's id comes in time for the error to name it.
		wait = max(min(wait, time.Until(deadline)/2), 0)
	}
	stored, err := client.submit(ctx, durationpb.New(wait), submission)
	if err != nil {
		return result, err
	}
	if stored[0].Run == nil {
		return j.Result(ctx, client, stored[0].Id)
	}
	run, err := newRun(stored[0].Run, nil)
	if err != nil {
		return result, err
	}
	return resultOf[Out](run)
}

// Signal is [Client.Signal] for the job's run that has a key.
func (j Job[In, Out]) Signal(ctx context.Context, client *Client, key, name string, data any, opts ...SignalOption) (Signaled, error) {
	return client.signal(ctx, &duelypb.Signal{Job: string(j), Key: key, Name: name}, data, opts)
}

// CancelOutcome says what [Job.Cancel] did.
type CancelOutcome string

// The outcomes of [Job.Cancel].
const (
	CancelDone           CancelOutcome = "cancelled"
	CancelAlreadyStarted CancelOutcome = "already_started"
	// CancelUnknown says that no run has the key. It is remembered as canceled.
	CancelUnknown CancelOutcome = "unknown"
)

// Cancel cancels the job's run that has a key, only if it has not started.
func (j Job[In, Out]) Cancel(ctx context.Context, client *Client, key string) (CancelOutcome, error) {
	target := &duelypb.CancelRequest_Key{Key: &duelypb.RunKey{Job: string(j), Key: key}}
	answer, err := client.api.Cancel(ctx, &duelypb.CancelRequest{Namespace: client.namespace, Target: target})
	if err != nil {
		return "", err
	}
	return CancelOutcome(word(answer.Outcome, "CANCEL_OUTCOME_")), nil
}

// SubmitAll stores up to 10,000 runs, all or none. The answers are in the same order.
func (c *Client) SubmitAll(ctx context.Context, runs ...Submission) ([]Submitted, error) {
	if len(runs) == 0 {
		return nil, nil
	}
	stored, err := c.submit(ctx, nil, runs...)
	if err != nil {
		return nil, err
	}
	submitted := make([]Submitted, len(stored))
	for i, run := range stored {
		submitted[i] = Submitted{run.Id, run.Duplicate}
	}
	return submitted, nil
}

func (c *Client) submit(ctx context.Context, wait *durationpb.Duration, runs ...Submission) ([]*duelypb.Submitted, error) {
	request := &duelypb.SubmitRequest{Namespace: c.namespace, Wait: wait}
	traceparent, isNewer := AttemptFrom(ctx).Traceparent, false
	for _, run := range runs {
		input, err := attempt.Encode("the input", run.input)
		if err != nil {
			return nil, err
		}
		o := cmp.Or(run.options, &options{})
		message := &duelypb.Submission{Job: run.job, Input: input, Key: o.key, Params: o.params, Traceparent: cmp.Or(o.traceparent, traceparent)}
		message.Tags, message.Priority = o.tags, o.priority
		isNewer = isNewer || len(o.tags) > 0 || o.priority != nil
		switch {
		case o.at != nil && o.delay != nil:
			return nil, errors.New("give WithDue or WithDelay, not both")
		case o.at != nil:
			message.When = &duelypb.Submission_At{At: timestamppb.New(*o.at)}
		case o.delay != nil:
			message.When = &duelypb.Submission_Delay{Delay: durationpb.New(max(*o.delay, 0))}
		}
		request.Runs = append(request.Runs, message)
	}
	if isNewer {
		if err := c.requireFormat(ctx, "WithTags and WithPriority"); err != nil {
			return nil, err
		}
	}
	answer, err := c.api.Submit(ctx, request)
	if err != nil {
		return nil, err
	}
	if isNewer && !slices.ContainsFunc(answer.Runs, (*duelypb.Submitted).GetDuplicate) {
		c.formatIsStored.Store(true)
	}
	return answer.Runs, nil
}

// requireFormat keeps a request away from older masters, which would ignore these parts of it.
func (c *Client) requireFormat(ctx context.Context, parts string) error {
	if c.formatIsStored.Load() {
		return nil
	}
	who, err := c.api.WhoAmI(ctx, &duelypb.Everything{})
	if err != nil || who.Format >= tagsFormat {
		return err
	}
	const cause = "this cluster has a master of an older release, which would ignore them; upgrade the masters"
	return &RefusedError{codes.FailedPrecondition, parts + ": " + cause}
}

// Run returns a run as it is now.
func (c *Client) Run(ctx context.Context, runID string) (*Run, error) {
	return newRun(c.api.GetRun(ctx, &duelypb.GetRunRequest{Namespace: c.namespace, Id: runID}))
}

// Wait returns a run once it has ended, in whatever state.
func (c *Client) Wait(ctx context.Context, runID string) (*Run, error) {
	request := &duelypb.GetRunRequest{Namespace: c.namespace, Id: runID, Wait: durationpb.New(longestPoll)}
	for {
		run, err := newRun(c.api.GetRun(ctx, request))
		if err != nil {
			return nil, fmt.Errorf("waiting for run %s: %w", runID, err)
		}
		if run.State.Ended() {
			return run, nil
		}
	}
}

// Logs returns what a run's attempts have logged so far.
func (c *Client) Logs(ctx context.Context, runID string) (string, error) {
	run, err := c.Run(ctx, runID)
	if err != nil {
		return "", err
	}
	request := &duelypb.GetLogsRequest{Namespace: c.namespace, Id: runID}
	if run.State.Ended() {
		// The end of a log can arrive after the end of its run.
		request.Wait = durationpb.New(time.Second)
	}
	var text strings.Builder
	for {
		answer, err := c.api.GetLogs(ctx, request)
		if err != nil {
			return "", err
		}
		for _, log := range answer.Logs {
			text.WriteString(log.Text)
		}
		if !answer.More && (answer.Finished || !run.State.Ended() || len(answer.Logs) == 0) {
			return text.String(), nil
		}
		request.Cursor = answer.Cursor
	}
}

// Cancel stops a run, whether or not it has started. A handler with steps may then undo its work.
func (c *Client) Cancel(ctx context.Context, runID string) error {
	_, err := c.api.Cancel(ctx, &duelypb.CancelRequest{Namespace: c.namespace, Target: &duelypb.CancelRequest_Id{Id: runID}})
	return err
}

// Retry reopens a finished run, and runs again what did not succeed.
func (c *Client) Retry(ctx context.Context, runID string) error {
	_, err := c.api.RetryRun(ctx, &duelypb.RunRequest{Namespace: c.namespace, Id: runID})
	return err
}

// RetryFrom reopens a finished run, even one that succeeded, and runs a step and all after it again.
func (c *Client) RetryFrom(ctx context.Context, runID, step string) error {
	_, err := c.api.RetryFrom(ctx, &duelypb.RetryFromRequest{Namespace: c.namespace, Id: runID, Step: step})
	return err
}

// Signaled is a signal that is stored.
type Signaled struct {
	RunID string
	// Duplicate says that the run already had a signal with this id.
	Duplicate bool
}

// Signal sends a signal to an unfinished run, which keeps it until it waits for that name. data may be nil.
func (c *Client) Signal(ctx context.Context, runID, name string, data any, opts ...SignalOption) (Signaled, error) {
	return c.signal(ctx, &duelypb.Signal{Run: runID, Name: name}, data, opts)
}

func (c *Client) signal(ctx context.Context, signal *duelypb.Signal, data any, opts []SignalOption) (_ Signaled, err error) {
	id := gather(opts).signalID
	signal.Id = cmp.Or(id, rand.Text())
	if signal.Data, err = attempt.Encode("the signal's data", data); err != nil {
		return Signaled{}, err
	}
	answer, err := c.api.SendSignal(ctx, &duelypb.SendSignalRequest{Namespace: c.namespace, Signal: signal})
	// A made-up id is a duplicate only of the client's own earlier try.
	return Signaled{answer.GetRun(), answer.GetDuplicate() && id != ""}, err
}

// Approve approves a step, in the name of the client's token or user. step may be empty while only
// one of the run's steps waits for approval.
func (c *Client) Approve(ctx context.Context, runID, step, note string) error {
	_, err := c.api.ApproveStep(ctx, &duelypb.DecideRequest{Namespace: c.namespace, Id: runID, Step: step, Note: note})
	return err
}

// Reject is the opposite of [Client.Approve]. One rejection is final.
func (c *Client) Reject(ctx context.Context, runID, step, note string) error {
	_, err := c.api.RejectStep(ctx, &duelypb.DecideRequest{Namespace: c.namespace, Id: runID, Step: step, Note: note})
	return err
}

// Steps lists a run's steps, in the order in which they were recorded. It leaves large results out.
func (c *Client) Steps(ctx context.Context, runID string) ([]RunStep, error) {
	return c.listSteps(ctx, &duelypb.ListStepsRequest{Namespace: c.namespace, Id: runID})
}

// Step returns one step of a run, with the whole of its result.
func (c *Client) Step(ctx context.Context, runID, name string) (RunStep, error) {
	found, err := c.listSteps(ctx, &duelypb.ListStepsRequest{Namespace: c.namespace, Id: runID, Name: name})
	if err != nil {
		return RunStep{}, err
	}
	if len(found) == 0 || name == "" {
		return RunStep{}, &RefusedError{codes.NotFound, fmt.Sprintf("run %s has no step %q", runID, name)}
	}
	return found[0], nil
}

func (c *Client) listSteps(ctx context.Context, request *duelypb.ListStepsRequest) ([]RunStep, error) {
	var all []RunStep
	for {
		answer, err := c.api.ListSteps(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, step := range answer.Steps {
			all = append(all, newRunStep(step))
		}
		if request.Page = answer.NextPage; request.Page == "" {
			return all, nil
		}
	}
}

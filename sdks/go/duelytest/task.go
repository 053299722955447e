package duelytest

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/attempt"
	"duely.invalid/duely/internal/fault"
	pb "duely.invalid/duely/internal/workerpb"
)

// These are the server's.
const (
	maxValue = 64 << 10
	maxBody  = 8 << 20
)

type task struct {
	run        *run
	name       string
	phase      pb.Phase
	input      string
	items      []string
	checkpoint string
	steps      map[string]*stepState
	attempts   int
	ready      bool
	// reached lists the steps that the last attempt began.
	reached []string
	// verifying is set for the replay that follows a success.
	verifying bool

	done   bool
	result string
	err    error
}

// attempt runs the handler once. Its error is a fault that fails the test.
func (t *task) attempt() error {
	env := t.run.env
	h := t.begin()
	var outcome *pb.Outcome
	err := fault.ErrGoexit
	returned := make(chan struct{})
	go func() {
		defer close(returned)
		outcome, err = h.attempt.Run(t.run.job.Handlers[t.phase])
	}()
	<-returned
	h.attempt.End()

	env.mu.Lock()
	defer env.mu.Unlock()
	h.over = true
	if h.fault != nil {
		return h.fault
	}
	reached := h.attempt.Steps.Reached()
	if env.Replay {
		slices.Sort(reached)
		for _, name := range t.reached {
			if _, found := slices.BinarySearch(reached, name); !found {
				return fmt.Errorf("the handler of %s is not deterministic: a replay did not reach the step %s", t.run.name, name)
			}
		}
		t.reached = reached
	}
	if h.stop == pb.Ending_ENDING_SUSPENDED {
		return nil
	}
	result := cmp.Or(outcome.GetResult(), h.value(outcome.GetResultReference()))
	if t.verifying && (err != nil || result != t.result) {
		return fmt.Errorf("the handler of %s is not deterministic: it gave %.200s, and on a replay %.200s (error: %v)", t.run.name, t.result, result, err)
	}
	t.result, t.err = result, err
	if env.Replay && err == nil && len(reached) > 0 && !t.verifying {
		t.verifying, t.ready = true, true
		return nil
	}
	if err == nil && outcome.State != nil {
		t.run.state = *outcome.State
	}
	t.done, t.ready = true, false
	t.run.advance()
	return nil
}

func (t *task) begin() *host {
	r, options := t.run, t.run.options
	r.env.mu.Lock()
	defer r.env.mu.Unlock()
	start := &pb.Start{
		Job:           r.name,
		RunId:         r.id,
		Task:          t.name,
		TaskKey:       r.id + "/" + t.name,
		AttemptNumber: uint32(max(options.Attempt, 1) + t.attempts),
		Params:        options.Params,
		Input:         t.input,
		DueUs:         options.Due.UnixMicro(),
		Shard:         uint32(options.Shard),
		Shards:        uint32(options.Shards),
		Phase:         t.phase,
		Items:         &pb.ItemRange{Batched: r.job.Batch > 1},
		FencingToken:  options.FencingToken,
		State:         new(r.state),
		Checkpoint:    t.checkpoint,
		Cancelled:     r.canceled,
	}
	t.attempts++
	r.report.Attempts++
	t.ready = false
	if t.phase == pb.Phase_PHASE_SPLIT {
		r.report.Items = nil
	}
	h := &host{task: t}
	a := attempt.New(r.env.t.Context(), start, h)
	a.Worker, a.Logger, a.MaxValue, a.MaxBody = "duelytest", slog.Default(), maxValue, maxBody
	a.SetSecrets(options.Secrets)
	for _, s := range t.steps {
		a.Steps.Update(proto.CloneOf(s.record))
	}
	if options.Canceled {
		a.Stop(pb.Ending_ENDING_CANCELLED)
	}
	h.attempt = a
	return h
}

// A host stands in for the worker and the server during one attempt.
type host struct {
	task    *task
	attempt *attempt.Attempt
	stop    pb.Ending
	values  []string
	over    bool
	fault   error
}

// with passes over what a goroutine does after its attempt has ended.
func (h *host) with(change func(*run)) {
	r := h.task.run
	r.env.mu.Lock()
	defer r.env.mu.Unlock()
	if !h.over {
		change(r)
	}
}

func (h *host) Write(text string) { h.with(func(r *run) { r.log.WriteString(text) }) }

func (h *host) Touch() {}

func (h *host) Progress(fraction float64, message string) {
	h.with(func(r *run) { r.report.Progress, r.report.ProgressMessage = fraction, message })
}

func (h *host) SaveCheckpoint(text string) {
	h.with(func(r *run) { r.checkpoint, h.task.checkpoint = text, text })
}

func (h *host) Stop(ending pb.Ending, _ string) {
	h.with(func(*run) {
		h.stop = cmp.Or(h.stop, ending)
		h.attempt.Stop(ending)
	})
}

func (h *host) ReportStep(report *pb.StepReport) {
	h.with(func(r *run) {
		s, err := h.task.record(report, h.value)
		if err != nil {
			h.fault = err
			h.attempt.Stop(pb.Ending_ENDING_FAILED)
			return
		}
		shown := proto.CloneOf(s.record)
		if r.env.Replay && report.GetCode() != nil {
			// To this attempt the step seems to wait, so each branch stops at its next step.
			shown.State, h.task.ready = duelypb.StepState_STEP_STATE_WAITING, true
		}
		h.attempt.Steps.Update(shown)
	})
}

func (h *host) Lock(ctx context.Context, name string) (token uint64, release func(), err error) {
	if slices.Contains(h.task.run.options.BusyLocks, name) {
		<-ctx.Done()
	}
	if ctx.Err() != nil {
		return 0, nil, context.Cause(ctx)
	}
	h.with(func(r *run) {
		r.report.Locks = append(r.report.Locks, name)
		token = r.options.FencingToken + uint64(len(r.report.Locks))
	})
	return token, func() {}, nil
}

func (h *host) SendItems(ctx context.Context, chunk *pb.Items) error {
	h.with(func(r *run) { r.report.Items = append(r.report.Items, chunk.Items...) })
	return context.Cause(ctx)
}

func (h *host) ReadOutcomes(_ context.Context, yield func([]byte) bool) error {
	yield(h.task.run.outcomes)
	return nil
}

func (h *host) WriteValue(_ context.Context, text string) (reference string, err error) {
	h.with(func(*run) {
		reference, h.values = strconv.Itoa(len(h.values)), append(h.values, text)
	})
	return reference, nil
}

func (h *host) ReadValue(_ context.Context, reference string) (text string, err error) {
	h.with(func(*run) { text = h.value(reference) })
	return text, nil
}

// value gives "" for no reference.
func (h *host) value(reference string) string {
	index, err := strconv.Atoi(reference)
	if err != nil {
		return ""
	}
	return h.values[index]
}

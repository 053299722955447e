package worker

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"duely.invalid/duely/internal/attempt"
	"duely.invalid/duely/internal/fault"
	pb "duely.invalid/duely/internal/workerpb"
)

// A host runs one attempt, and carries what its handler does to the ledger.
type host struct {
	worker *Worker
	task   *task
}

// launch is called with the worker's mutex held.
func (w *Worker) launch(t *task) {
	h := &host{w, t}
	a := attempt.New(w.base, t.start, h)
	a.Worker, a.Logger = w.Hello.Name, w.Logger
	a.MaxValue, a.MaxBody = int(w.welcome.MaxValueBytes), int(w.welcome.MaxBodyBytes)
	t.attempt = a
	go h.run(a)
}

func (h *host) run(a *attempt.Attempt) {
	var outcome *pb.Outcome
	defer func() {
		if outcome == nil {
			outcome = a.Failed(fault.ErrGoexit)
		}
		h.worker.update(func(l *ledger, now time.Time) { l.finish(h.task, outcome, now) })
	}()
	handler, err := h.prepare(a)
	if err != nil {
		outcome = a.Failed(err)
		return
	}
	var may bool
	h.worker.update(func(l *ledger, now time.Time) { may = l.begin(h.task, now) })
	if may {
		outcome, _ = a.Run(handler)
	}
}

// prepare finds the handler, and gets all that it needs before its first line.
func (h *host) prepare(a *attempt.Attempt) (attempt.Handler, error) {
	w, start := h.worker, a.Start
	name := start.GetAction().GetHandler()
	handler := w.Handlers[name][start.Phase]
	if handler == nil {
		phase := strings.ToLower(strings.TrimPrefix(start.Phase.String(), "PHASE_"))
		return nil, fmt.Errorf("this worker's handler %s has no function for the phase %s; see the job's mode", name, phase)
	}
	secrets, err := w.Secrets.values(start.Secrets)
	if err != nil {
		return nil, err
	}
	a.SetSecrets(secrets)
	if start.Phase == pb.Phase_PHASE_MAP {
		a.Input, err = w.reads.items(a.Stopped, start)
	} else if start.InputReference != "" {
		a.Input, err = h.ReadValue(a.Stopped, start.InputReference)
	}
	if err == nil && start.HasSteps {
		err = w.reads.steps(a.Stopped, start.Token, a.Steps.Update)
	}
	return handler, err
}

func (h *host) Write(text string) {
	h.worker.update(func(_ *ledger, now time.Time) { h.task.write(text, now) })
}

func (h *host) Touch() {
	h.worker.update(func(_ *ledger, now time.Time) { h.task.active = now })
}

func (h *host) Progress(fraction float64, message string) {
	progress := &pb.Progress{Claim: h.task.start.Claim, Fraction: fraction, Message: message}
	h.worker.update(func(_ *ledger, now time.Time) { h.task.progress, h.task.active = progress, now })
}

func (h *host) SaveCheckpoint(text string) {
	h.worker.update(func(_ *ledger, now time.Time) { h.task.checkpoint, h.task.active = text, now })
}

func (h *host) Stop(ending pb.Ending, why string) {
	h.worker.update(func(l *ledger, now time.Time) { l.stop(h.task, ending, why, now) })
}

func (h *host) ReportStep(report *pb.StepReport) {
	h.worker.update(func(l *ledger, _ time.Time) {
		if h.task.outcome == nil {
			l.report(&pb.Report{Claim: h.task.start.Claim, Kind: &pb.Report_Step{Step: report}})
		}
	})
}

func (h *host) Lock(ctx context.Context, name string) (uint64, func(), error) {
	var lock *namedLock
	h.worker.update(func(l *ledger, _ time.Time) { lock = l.acquire(h.task, name) })
	release := func() { h.worker.update(func(l *ledger, _ time.Time) { l.release(h.task, lock) }) }
	stopped := h.task.attempt.Stopped
	select {
	case <-lock.answered:
	case <-ctx.Done():
	case <-stopped.Done():
	}
	for _, ctx := range []context.Context{stopped, ctx} {
		if ctx.Err() != nil {
			release()
			return 0, nil, context.Cause(ctx)
		}
	}
	if lock.token == 0 {
		return 0, nil, fault.Mark(errors.New(lock.refusal), fault.ErrLockRefused)
	}
	return lock.token, release, nil
}

func (h *host) SendItems(ctx context.Context, chunk *pb.Items) error {
	committed := make(chan struct{})
	h.worker.update(func(l *ledger, now time.Time) {
		if ctx.Err() == nil {
			h.task.itemsCommitted, h.task.active = committed, now
			l.report(&pb.Report{Claim: h.task.start.Claim, Kind: &pb.Report_Items{Items: chunk}})
		}
	})
	select {
	case <-committed:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (h *host) ReadOutcomes(ctx context.Context, yield func([]byte) bool) error {
	return h.worker.reads.outcomes(ctx, h.task.start.Token, yield)
}

func (h *host) ReadValue(ctx context.Context, reference string) (string, error) {
	return h.worker.reads.value(ctx, h.task.start.Token, reference)
}

func (h *host) WriteValue(ctx context.Context, text string) (string, error) {
	return h.worker.reads.writeValue(ctx, h.task.start.Token, text)
}

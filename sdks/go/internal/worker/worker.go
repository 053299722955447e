// Package worker is a direct worker: it speaks the protocol of docs/worker-protocol.md, and runs
// each attempt on a goroutine.
package worker

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"duely.invalid/duely/internal/attempt"
	"duely.invalid/duely/internal/endpoint"
	pb "duely.invalid/duely/internal/workerpb"
)

const (
	tickInterval = 40 * time.Millisecond
	commitWait   = 10 * time.Second
	goodbyeWait  = time.Second
)

// Config is checked, and has no defaults left to fill in.
type Config struct {
	Endpoint *endpoint.Endpoint
	// Hello lacks only what differs between streams.
	Hello                   *pb.Hello
	Handlers                map[string]attempt.Handlers
	Secrets                 *Secrets
	DrainTimeout, KillGrace time.Duration
	Logger                  *slog.Logger
	// Explain and Refusal turn the server's complaints into the errors that users get.
	Explain func(*pb.DeclarationError) error
	Refusal func(*status.Status) error
}

// Worker runs once.
type Worker struct {
	Config
	reads *reads
	// base has the values for handlers' contexts.
	base context.Context
	// news wakes the stream's sender.
	news     chan struct{}
	welcomed chan struct{}

	mu     sync.Mutex
	ledger *ledger
	// welcome is the latest, or nil before the first.
	welcome *pb.Welcome
	// problem says why the worker has no welcomed stream.
	problem error
	// interruptAt is when the drain runs out.
	interruptAt time.Time
}

// New starts nothing.
func New(config Config) *Worker {
	w := &Worker{
		Config:   config,
		reads:    &reads{endpoint: config.Endpoint},
		news:     make(chan struct{}, 1),
		welcomed: make(chan struct{}),
		problem:  errors.New("the worker has not reached a master yet"),
	}
	w.ledger = newLedger(int(config.Hello.Slots), int(config.Hello.FastSlots), config.KillGrace, config.Logger, w.launch)
	return w
}

// Welcomed is closed at the worker's first welcome.
func (w *Worker) Welcomed() <-chan struct{} { return w.welcomed }

// Ready says why the worker takes no tasks now.
func (w *Worker) Ready() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ledger.draining {
		return errors.New("the worker is draining")
	}
	return w.problem
}

// Run works until ctx ends or the server asks for a drain, and then drains.
func (w *Worker) Run(ctx context.Context) error {
	w.base = ctx
	defer w.Endpoint.Close()
	streams, hangUp := context.WithCancel(context.Background())
	defer hangUp()
	var refusal error
	disconnected := make(chan struct{})
	go func() {
		defer close(disconnected)
		refusal = w.connect(streams)
	}()
	defer context.AfterFunc(ctx, func() { w.update(w.beginDrain) })()

	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	var giveUpAt time.Time
	for {
		select {
		case <-disconnected:
			return refusal
		case <-ticker.C:
		}
		var busy, welcomed bool
		var unreported int
		w.update(func(l *ledger, now time.Time) {
			l.tick(now)
			busy = w.interrupt(l, now)
			unreported, welcomed = len(l.running)+len(l.reports), l.welcomed
			l.leaving = !busy && unreported == 0
		})
		if busy {
			continue
		}
		if giveUpAt.IsZero() {
			giveUpAt = time.Now().Add(commitWait)
		}
		if unreported > 0 && time.Now().Before(giveUpAt) {
			continue
		}
		if unreported == 0 && welcomed {
			defer time.AfterFunc(goodbyeWait, hangUp).Stop()
		} else {
			hangUp()
		}
		<-disconnected
		if unreported > 0 {
			w.Logger.Error(fmt.Sprintf("no master took %d reports, so their tasks may run again", unreported))
		}
		return nil
	}
}

// update is the only way to the ledger.
func (w *Worker) update(change func(*ledger, time.Time)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := time.Now()
	change(w.ledger, now)
	if w.ledger.hasNews(now) {
		select {
		case w.news <- struct{}{}:
		default:
		}
	}
}

func (w *Worker) beginDrain(l *ledger, now time.Time) {
	if !l.draining {
		l.draining, w.interruptAt = true, now.Add(w.DrainTimeout)
		l.heartbeatNow()
		w.Logger.Info("the worker is draining", "attempts", len(l.running))
	}
}

// interrupt stops the attempts once the drain has run out. It says whether there is work to go on with.
func (w *Worker) interrupt(l *ledger, now time.Time) (busy bool) {
	if !l.draining {
		return true
	}
	for _, t := range l.running {
		if !now.Before(w.interruptAt) {
			l.stop(t, pb.Ending_ENDING_INTERRUPTED, "", now)
		}
		busy = busy || t.outcome == nil
	}
	return busy
}

package duely

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"google.golang.org/protobuf/proto"

	"duely.invalid/duely/internal/attempt"
	"duely.invalid/duely/internal/worker"
	pb "duely.invalid/duely/internal/workerpb"
)

// Version is the SDK's version, which operators see in the list of workers.
const Version = "0.1.0"

const maxSlots = 1 << 20

// Run runs a worker with the settings of [WorkerConfigFromEnv]. It drains when ctx ends, or on
// SIGTERM or SIGINT. A second signal ends the program.
func (a *App) Run(ctx context.Context) error {
	config, err := WorkerConfigFromEnv()
	if err != nil {
		return err
	}
	w, err := NewWorker(a, config)
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop)
	return w.Run(ctx)
}

// Worker runs an application's handlers, each attempt on a goroutine of its own.
type Worker struct {
	worker  *worker.Worker
	listen  string
	started atomic.Bool
	done    chan struct{}
	err     error
}

// NewWorker checks the application and the settings. It connects to nothing.
func NewWorker(app *App, config WorkerConfig) (*Worker, error) {
	if err := errors.Join(app.mistakes...); err != nil {
		return nil, err
	}
	slots := cmp.Or(config.Slots, 64)
	if slots < 1 || slots > maxSlots {
		return nil, fmt.Errorf("slots: must be from 1 to %d, not %d", maxSlots, slots)
	}
	if config.FastSlots < 0 || config.FastSlots > slots {
		return nil, fmt.Errorf("fast slots: must be from 0 to the %d slots, not %d", slots, config.FastSlots)
	}
	masters, err := config.endpoint()
	if err != nil {
		return nil, err
	}
	secrets, err := worker.NewSecrets(config.Secrets, config.SecretsDir)
	if err != nil {
		return nil, err
	}
	noop := func(context.Context, *attempt.Attempt) (string, error) { return "", nil }
	handlers := map[string]attempt.Handlers{"noop": {pb.Phase_PHASE_MAIN: noop}}
	for name, known := range app.handlers {
		handlers[name] = known.handlers
	}
	host, _ := os.Hostname()
	hello := &pb.Hello{
		Id:           rand.Uint64N(math.MaxUint64) + 1,
		Name:         cmp.Or(config.Name, fmt.Sprint(cmp.Or(host, "worker"), "-", os.Getpid())),
		Namespace:    cmp.Or(config.Namespace, "default"),
		Queue:        cmp.Or(config.Queue, "default"),
		Slots:        uint32(slots),
		FastSlots:    uint32(config.FastSlots),
		HandlerSlots: config.HandlerSlots,
		Resizable:    true,
		Handlers:     slices.Sorted(maps.Keys(handlers)),
		Labels:       maps.Clone(config.Labels),
		Version:      "go " + Version,
		Declaration:  app.declaration(),
	}
	if _, err := proto.Marshal(hello); err != nil {
		return nil, fmt.Errorf("the worker's names and labels: %w", err)
	}
	logger := cmp.Or(config.Logger, slog.Default())
	serves := func(job declared) bool { return job.spec.Queue == "" || job.spec.Queue == hello.Queue }
	if len(app.jobs) > 0 && !slices.ContainsFunc(slices.Collect(maps.Values(app.jobs)), serves) {
		logger.Warn("none of the worker's jobs has its queue", "queue", hello.Queue)
	}
	return &Worker{
		listen: config.Listen,
		done:   make(chan struct{}),
		worker: worker.New(worker.Config{
			Endpoint:     masters,
			Hello:        hello,
			Handlers:     handlers,
			Secrets:      secrets,
			DrainTimeout: max(cmp.Or(config.DrainTimeout, 20*time.Second), 0),
			KillGrace:    max(cmp.Or(config.KillGrace, 3*time.Second), 0),
			Logger:       logger,
			Explain:      app.explain,
			Refusal:      refusal,
		}),
	}, nil
}

// Run applies the application's jobs, and runs their tasks. When ctx ends, or an operator asks for
// it, the worker drains, and Run then returns nil. Handlers' contexts have the values of ctx, but
// do not end with it.
//
// If the server refuses the worker at its start, Run returns a [*RefusedError] or one or more
// [*DeclarationError]. While no master answers, it logs that and keeps trying.
func (w *Worker) Run(ctx context.Context) (err error) {
	if w.started.Swap(true) {
		return errors.New("a worker runs only once")
	}
	defer func() {
		w.err = err
		close(w.done)
	}()
	if w.listen != "" {
		listener, err := net.Listen("tcp", w.listen)
		if err != nil {
			return err
		}
		probes := &http.Server{Handler: w.Probes(), ReadHeaderTimeout: 10 * time.Second}
		defer probes.Close()
		go probes.Serve(listener)
	}
	return w.worker.Run(ctx)
}

// Ready returns nil while the worker takes tasks, and otherwise says why it does not.
func (w *Worker) Ready() error { return w.worker.Ready() }

// WaitReady waits until the worker's jobs are applied. If Run fails first, it returns that error.
func (w *Worker) WaitReady(ctx context.Context) error {
	select {
	case <-w.worker.Welcomed():
		return nil
	case <-w.done:
		return cmp.Or(w.err, w.Ready())
	case <-ctx.Done():
		return errors.Join(context.Cause(ctx), w.Ready())
	}
}

// Probes serves /healthz and /readyz, for a program that has an HTTP server of its own.
func (w *Worker) Probes() http.Handler {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(out http.ResponseWriter, _ *http.Request) { fmt.Fprintln(out, "ok") })
	mux.HandleFunc("GET /readyz", func(out http.ResponseWriter, _ *http.Request) {
		if err := w.Ready(); err != nil {
			http.Error(out, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(out, "ok")
	})
	return mux
}

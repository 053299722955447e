package duelytest

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"duely.invalid/duely"
	"duely.invalid/duely/duelypb"
)

const startWait = time.Minute

// Server is an empty `duely dev` that lasts as long as one test.
type Server struct {
	// Config reaches the server.
	Config duely.Config
	// Client is connected to it.
	Client *duely.Client

	t testing.TB
}

// StartServer starts the program that the variable DUELY_PROGRAM names, or else the duely on PATH.
// No other DUELY_ variable applies.
func StartServer(t testing.TB) *Server {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal("duelytest: ", err)
		}
	}
	program, err := exec.LookPath(cmp.Or(os.Getenv("DUELY_PROGRAM"), "duely"))
	if err != nil {
		t.Fatal("duelytest: put duely on PATH, or set DUELY_PROGRAM: ", err)
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	address := listener.Addr().String()
	must(listener.Close())
	dir := t.TempDir()
	log, err := os.Create(filepath.Join(dir, "log"))
	must(err)
	defer log.Close()

	command := exec.Command(program, "dev", "--listen", address, "--data-dir", filepath.Join(dir, "data"))
	command.Env = slices.DeleteFunc(os.Environ(), func(variable string) bool { return strings.HasPrefix(variable, "DUELY_") })
	command.Stdout, command.Stderr = log, log
	must(command.Start())
	alive, exited := context.WithCancel(context.Background())
	go func() {
		defer exited()
		_ = command.Wait()
	}()
	t.Cleanup(func() {
		_ = command.Process.Kill()
		<-alive.Done()
	})

	s := &Server{Config: duely.Config{Servers: []string{address}}, t: t}
	s.Client, err = duely.NewClient(s.Config)
	must(err)
	t.Cleanup(func() { _ = s.Client.Close() })
	starting, cancel := context.WithTimeout(alive, startWait)
	defer cancel()
	for {
		// Only a leader lists workers.
		if _, err = s.Client.API().ListWorkers(starting, &duelypb.NamespaceRequest{}); err == nil {
			return s
		}
		select {
		case <-starting.Done():
			output, _ := os.ReadFile(log.Name())
			t.Fatalf("duelytest: %s dev did not start: %v\n%s", program, err, output)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

// StartWorker runs a worker for app in the test's process until the test ends, and returns once its
// jobs are applied. config gets the server's address, and by default drains at once.
func (s *Server) StartWorker(app *duely.App, config duely.WorkerConfig) *duely.Worker {
	t := s.t
	t.Helper()
	config.Servers = s.Config.Servers
	config.DrainTimeout = cmp.Or(config.DrainTimeout, -1)
	config.Logger = cmp.Or(config.Logger, slog.New(slog.NewTextHandler(t.Output(), nil)))
	worker, err := duely.NewWorker(app, config)
	if err != nil {
		t.Fatal("duelytest: ", err)
	}
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		// WaitReady gives the error.
		_ = worker.Run(t.Context())
	}()
	t.Cleanup(func() { <-stopped })
	starting, cancel := context.WithTimeout(t.Context(), startWait)
	defer cancel()
	if err := worker.WaitReady(starting); err != nil {
		t.Fatal("duelytest: ", err)
	}
	return worker
}

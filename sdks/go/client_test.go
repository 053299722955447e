package duely_test

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"duely.invalid/duely"
	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/duelytest"
)

func TestSubmittingAwaitingAndCanceling(t *testing.T) {
	t.Parallel()
	app, ctx := duely.NewApp("shop"), t.Context()
	duely.Declare(app, Charge, charge, duely.Spec{})
	echo := duely.Declare(app, "echo", func(_ context.Context, text string) (string, error) { return text, nil }, duely.Spec{})
	server := duelytest.StartServer(t)
	server.StartWorker(app, duely.WorkerConfig{})
	client := server.Client

	receipt, err := Charge.Call(ctx, client, Order{ID: 1<<53 + 1}, duely.WithKey("a"))
	ok(t, err)
	equal(t, receipt, Receipt{"R-9007199254740993"})
	runs, err := client.SubmitAll(ctx,
		Charge.Submission(Order{}, duely.WithKey("a")),
		Charge.Submission(Order{}, duely.WithKey("b"), duely.WithDelay(time.Hour)),
		Charge.Submission(Order{}, duely.WithDue(time.Now().Add(time.Hour))),
	)
	ok(t, err)
	equal(t, []bool{runs[0].Duplicate, runs[1].Duplicate}, []bool{true, false})
	log, err := client.Logs(ctx, runs[0].ID)
	ok(t, err)
	equal(t, log, "INFO charging order=9007199254740993\n")

	brief, cancel := context.WithTimeout(ctx, 50*time.Millisecond)
	defer cancel()
	_, err = Charge.Result(brief, client, runs[1].ID)
	fails(t, err, runs[1].ID, context.DeadlineExceeded)
	for key, want := range map[string]duely.CancelOutcome{"a": duely.CancelAlreadyStarted, "b": duely.CancelDone, "c": duely.CancelUnknown} {
		outcome, err := Charge.Cancel(ctx, client, key)
		ok(t, err)
		equal(t, outcome, want)
	}
	ok(t, client.Cancel(ctx, runs[2].ID))
	_, err = Charge.Result(ctx, client, runs[2].ID)
	if failed, found := errors.AsType[*duely.RunError](err); !found || failed.Run.State != duely.Canceled {
		t.Errorf("got %v", err)
	}
	_, err = duely.Job[int, int]("none").Call(ctx, client, 1)
	equal(t, status.Code(err), codes.NotFound)
	_, err = Charge.Submit(ctx, client, Order{}, duely.WithKey("\xff"))
	fails(t, err, "UTF-8")
	equal(t, errors.Is(err, duely.ErrUnreachable), false)

	// This is more than gRPC takes by default.
	large := strings.Repeat("x", 4<<20)
	back, err := echo.Call(ctx, client, large)
	ok(t, err)
	equal(t, back == large, true)
}

func TestSignalsApprovalsAndSteps(t *testing.T) {
	t.Parallel()
	app, ctx := duely.NewApp("shop"), t.Context()
	review := duely.Declare(app, "review", func(ctx context.Context, _ duely.None) ([]duely.Approver, error) {
		if _, err := duely.WaitFor[json.Number](ctx, "amount"); err != nil {
			return nil, err
		}
		return duely.WaitForApproval(ctx, "sign", duely.Approval{})
	}, duely.Spec{})
	server := duelytest.StartServer(t)
	server.StartWorker(app, duely.WorkerConfig{})
	config := server.Config
	config.User = "ann"
	client, err := duely.NewClient(config)
	ok(t, err)
	defer client.Close()
	awaitApproval := func(runID string) {
		t.Helper()
		for end := time.Now().Add(time.Minute); time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
			if step, _ := client.Step(ctx, runID, "sign"); step.State == duely.Waiting {
				return
			}
		}
		t.Fatal("no step waits for approval")
	}

	run, err := review.Submit(ctx, client, duely.None{}, duely.WithKey("k"))
	ok(t, err)
	sent, err := review.Signal(ctx, client, "k", "amount", json.Number("0.10000000000000000001"), duely.WithSignalID("1"))
	ok(t, err)
	equal(t, sent, duely.Signaled{RunID: run.ID})
	sent, err = client.Signal(ctx, run.ID, "amount", 2, duely.WithSignalID("1"))
	ok(t, err)
	equal(t, sent.Duplicate, true)

	awaitApproval(run.ID)
	ok(t, client.Reject(ctx, run.ID, "", "too small"))
	_, err = review.Result(ctx, client, run.ID)
	fails(t, err, "too small")
	ok(t, client.Retry(ctx, run.ID))
	for _, note := range []string{"fine", "still fine"} {
		awaitApproval(run.ID)
		ok(t, client.Approve(ctx, run.ID, "sign", note))
		approvers, err := review.Result(ctx, client, run.ID)
		ok(t, err)
		equal(t, approvers, []duely.Approver{{By: "ann", Note: note}})
		ok(t, client.RetryFrom(ctx, run.ID, "sign"))
	}
	steps, err := client.Steps(ctx, run.ID)
	ok(t, err)
	equal(t, []any{steps[0].Name, steps[0].Kind, steps[0].State, string(steps[0].Result)},
		[]any{"amount", duely.KindSignal, duely.Succeeded, "0.10000000000000000001"})
}

// A quickMaster's runs take a second, and each gives the name of the method that told of its end.
type quickMaster struct {
	duelypb.UnimplementedSchedulerServer
}

func endedIn(method string) *duelypb.Run {
	return &duelypb.Run{Id: "r-1", State: duelypb.RunState_RUN_STATE_SUCCEEDED, Result: `"` + method + `"`}
}

func (quickMaster) Submit(_ context.Context, request *duelypb.SubmitRequest) (*duelypb.SubmitResponse, error) {
	stored := &duelypb.Submitted{Id: "r-1"}
	if request.Wait.AsDuration() >= time.Second {
		stored.Run = endedIn("Submit")
	}
	return &duelypb.SubmitResponse{Runs: []*duelypb.Submitted{stored}}, nil
}

func (quickMaster) GetRun(context.Context, *duelypb.GetRunRequest) (*duelypb.Run, error) {
	return endedIn("GetRun"), nil
}

func TestACallWaitsLongInItsSubmissionOnlyWithAKey(t *testing.T) {
	t.Parallel()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ok(t, err)
	server := grpc.NewServer()
	duelypb.RegisterSchedulerServer(server, quickMaster{})
	go server.Serve(listener)
	defer server.Stop()
	client, err := duely.NewClient(duely.Config{Servers: []string{listener.Addr().String()}})
	ok(t, err)
	defer client.Close()

	for key, want := range map[string]string{"k": "Submit", "": "GetRun"} {
		method, err := duely.Job[int, string]("quick").Call(t.Context(), client, 1, duely.WithKey(key))
		ok(t, err)
		equal(t, method, want)
	}
}

// A master answers each submission as it is told.
type master struct {
	duelypb.UnimplementedSchedulerServer
	server *grpc.Server
	calls  atomic.Int32
	answer func(*master, context.Context) error
}

func (m *master) Submit(ctx context.Context, _ *duelypb.SubmitRequest) (*duelypb.SubmitResponse, error) {
	m.calls.Add(1)
	return &duelypb.SubmitResponse{Runs: []*duelypb.Submitted{{Id: "r-1"}}}, m.answer(m, ctx)
}

func accept(*master, context.Context) error { return nil }

func die(m *master, ctx context.Context) error {
	go m.server.Stop()
	<-ctx.Done()
	return ctx.Err()
}

// connect gives a client of such masters. One with no answer is dead from the start.
func connect(t *testing.T, answers ...func(*master, context.Context) error) (*duely.Client, []*master) {
	var config duely.Config
	var masters []*master
	for _, answer := range answers {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		ok(t, err)
		m := &master{server: grpc.NewServer(), answer: answer}
		duelypb.RegisterSchedulerServer(m.server, m)
		t.Cleanup(m.server.Stop)
		t.Cleanup(func() { listener.Close() })
		if answer != nil {
			go m.server.Serve(listener)
		} else {
			go func() {
				for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
					conn.Close()
				}
			}()
		}
		config.Servers, masters = append(config.Servers, listener.Addr().String()), append(masters, m)
	}
	client, err := duely.NewClient(config)
	ok(t, err)
	t.Cleanup(func() { client.Close() })
	return client, masters
}

func TestARequestThatHadNoEffectIsSentAgain(t *testing.T) {
	t.Parallel()
	client, masters := connect(t, nil, func(m *master, _ context.Context) error {
		if m.calls.Load() < 3 {
			return status.Error(codes.Unavailable, "no leader")
		}
		return nil
	})
	_, err := Charge.Submit(t.Context(), client, Order{})
	ok(t, err)
	equal(t, masters[1].calls.Load(), int32(3))
}

func TestALostAnswerIsRepeatedOnlyWithAKey(t *testing.T) {
	t.Parallel()
	client, masters := connect(t, die, die, accept)
	_, err := Charge.Submit(t.Context(), client, Order{})
	fails(t, err, "may or may not", duely.ErrUncertain)
	equal(t, masters[1].calls.Load(), int32(0))
	_, err = Charge.Submit(t.Context(), client, Order{}, duely.WithKey("k"))
	ok(t, err)
	equal(t, []int32{masters[1].calls.Load(), masters[2].calls.Load()}, []int32{1, 1})
}

func TestAWrongAddressIsNamed(t *testing.T) {
	t.Parallel()
	client, _ := connect(t, nil)
	_, err := Charge.Submit(t.Context(), client, Order{})
	fails(t, err, "no master answers at 127.0.0.1:", duely.ErrUnreachable)
}

package duely_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"duely.invalid/duely"
	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/duelytest"
)

func TestAnEventStartsTheJobsThatItTriggersOnce(t *testing.T) {
	t.Parallel()
	app, ctx := duely.NewApp("shop"), t.Context()
	duely.Declare(app, Charge, charge, duely.Spec{})
	ship := duely.Declare(app, "ship", func(ctx context.Context, order map[string]any) (string, error) {
		return fmt.Sprint(duely.AttemptFrom(ctx).Params["order"], " ", order["cents"]), nil
	}, duely.Spec{
		Trigger: duely.Trigger{Event: "order.paid", If: "event.cents > 0", Params: map[string]string{"order": "event.id"}},
		Needs:   []duely.Need{{Job: string(Charge), Same: "{order}"}},
	})
	server := duelytest.StartServer(t)
	server.StartWorker(app, duely.WorkerConfig{})
	client := server.Client

	paid, err := client.Emit(ctx, "order.paid", map[string]any{"id": "A", "cents": 5}, duely.WithEventID("pay-1"))
	ok(t, err)
	run, err := client.Run(ctx, paid.Outcomes[0].RunID)
	ok(t, err)
	equal(t, paid.Outcomes, []duely.EventOutcome{{Job: "ship", Effect: duely.EventStarted, RunID: run.ID}})
	equal(t, run.State, duely.Queued)
	_, err = Charge.Call(ctx, client, Order{}, duely.WithParams(map[string]string{"order": "A"}))
	ok(t, err)
	result, err := ship.Result(ctx, client, run.ID)
	ok(t, err)
	equal(t, result, "A 5")

	again, err := client.Emit(ctx, "order.paid", nil, duely.WithEventID("pay-1"))
	ok(t, err)
	equal(t, again, duely.Emitted{ID: paid.ID, Duplicate: true})
	free, err := client.Emit(ctx, "order.paid", map[string]any{"id": "B", "cents": 0})
	ok(t, err)
	equal(t, free.Outcomes[0].Effect, duely.EventFiltered)
}

func TestRunsAreFoundByTagKeyAndParameter(t *testing.T) {
	t.Parallel()
	app, ctx := duely.NewApp("shop"), t.Context()
	duely.Declare(app, Charge, charge, duely.Spec{Priority: 5})
	server := duelytest.StartServer(t)
	server.StartWorker(app, duely.WorkerConfig{})
	client := server.Client

	tags, params := map[string]string{"team": "7"}, map[string]string{"day": "mon"}
	runs, err := client.SubmitAll(ctx,
		Charge.Submission(Order{}, duely.WithTags(tags), duely.WithKey("a"), duely.WithPriority(0)),
		Charge.Submission(Order{}, duely.WithTags(tags), duely.WithParams(params), duely.WithDelay(time.Hour)),
		Charge.Submission(Order{}, duely.WithDelay(time.Hour)),
	)
	ok(t, err)
	done, later := runs[0].ID, runs[1].ID
	ended, err := client.Wait(ctx, done)
	ok(t, err)
	equal(t, []any{ended.Tags, ended.Proto.Priority}, []any{tags, new(int32(0))})

	find := func(filter duely.RunFilter) (ids []string) {
		found, err := client.Runs(ctx, filter)
		ok(t, err)
		for _, run := range found {
			ids = append(ids, run.ID)
		}
		return ids
	}
	equal(t, find(duely.RunFilter{Tags: tags}), []string{later, done})
	equal(t, find(duely.RunFilter{Tags: tags, Limit: 1}), []string{later})
	equal(t, find(duely.RunFilter{Params: params}), []string{later})
	equal(t, find(duely.RunFilter{Job: string(Charge), Key: "a"}), []string{done})
	equal(t, find(duely.RunFilter{States: []duely.State{duely.Succeeded}}), []string{done})
	_, err = client.Runs(ctx, duely.RunFilter{States: []duely.State{duely.TimedOut}})
	fails(t, err, `no state "timed_out"`)
}

func (m *master) Emit(ctx context.Context, _ *duelypb.EmitRequest) (*duelypb.EmitResponse, error) {
	m.calls.Add(1)
	return &duelypb.EmitResponse{}, m.answer(m, ctx)
}

// WhoAmI answers as a master of the first format does.
func (*master) WhoAmI(context.Context, *duelypb.Everything) (*duelypb.WhoAmIResponse, error) {
	return &duelypb.WhoAmIResponse{}, nil
}

func TestAnEventWhoseAnswerIsLostIsRepeatedOnlyWithAnID(t *testing.T) {
	t.Parallel()
	client, masters := connect(t, die, die, accept)
	_, err := client.Emit(t.Context(), "paid", nil)
	fails(t, err, "may or may not", duely.ErrUncertain)
	equal(t, masters[1].calls.Load(), int32(0))
	_, err = client.Emit(t.Context(), "paid", nil, duely.WithEventID("1"))
	ok(t, err)
	equal(t, masters[2].calls.Load(), int32(1))
}

func TestWhatAnOlderMasterWouldIgnoreIsNotSent(t *testing.T) {
	t.Parallel()
	client, masters := connect(t, accept)
	_, err := Charge.Submit(t.Context(), client, Order{}, duely.WithPriority(0))
	equal(t, status.Code(err), codes.FailedPrecondition)
	equal(t, masters[0].calls.Load(), int32(0))
	_, err = client.Runs(t.Context(), duely.RunFilter{Key: "a"})
	fails(t, err, "older release")
}

package main

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"duely.invalid/duely"
	"duely.invalid/duely/duelytest"
)

type ledger []string

func (l *ledger) Charge(_ context.Context, _ string, amount json.Number) (string, error) {
	*l = append(*l, "charge "+amount.String())
	return "p-1", nil
}

func (l *ledger) Refund(_ context.Context, _, payment string) error {
	*l = append(*l, "refund "+payment)
	return nil
}

func TestFulfil(t *testing.T) {
	type run = *duelytest.Run[Invoice]
	charged, refunded := ledger{"charge 9.90"}, ledger{"charge 9.90", "refund p-1"}
	for name, test := range map[string]struct {
		event    func(run)
		invoice  Invoice
		err      error
		payments ledger
	}{
		"packed":       {func(r run) { r.Signal("packed", nil) }, Invoice{"INV-42", "9.90"}, nil, charged},
		"never packed": {func(run) {}, Invoice{}, duely.ErrWaitTimeout, refunded},
		"canceled":     {run.Cancel, Invoice{}, duely.ErrCanceled, refunded},
	} {
		t.Run(name, func(t *testing.T) {
			var payments ledger
			env := duelytest.New(t, newApp(&payments))
			env.Replay = true
			run := duelytest.Start(env, Fulfil, Order{42, "9.90"}, duelytest.Options{})
			env.Advance(47 * time.Hour)
			test.event(run)

			invoice, err := run.Result()
			if invoice != test.invoice || !errors.Is(err, test.err) || !slices.Equal(payments, test.payments) {
				t.Errorf("got %v and the error %v, after %v", invoice, err, payments)
			}
		})
	}
}

func TestTheCommands(t *testing.T) {
	server := duelytest.StartServer(t)
	server.StartWorker(newApp(loggedPayments{}), duely.WorkerConfig{})
	t.Setenv("DUELY_SERVER", server.Config.Servers[0])
	const id, amount = "9007199254740993", "12345678901234567890.123456789"

	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	go func() {
		// This fails until the order is placed.
		for ctx.Err() == nil && run(ctx, []string{"packed", id}, nil) != nil {
			time.Sleep(20 * time.Millisecond)
		}
	}()
	var out strings.Builder
	if err := run(ctx, []string{"order", id, amount}, &out); err != nil || out.String() != "INV-"+id+" "+amount+"\n" {
		t.Errorf("got %q and the error %v", &out, err)
	}
}

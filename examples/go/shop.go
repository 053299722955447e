package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"duely.invalid/duely"
)

// The shop's jobs.
const (
	Fulfil      duely.Job[Order, Invoice] = "fulfil"
	MakeInvoice duely.Job[Order, Invoice] = "make-invoice"
)

// Order is what a customer has bought.
type Order struct {
	ID     int64       `json:"id"`
	Amount json.Number `json:"amount"`
}

// Invoice is the result of an order that was shipped.
type Invoice struct {
	Number string      `json:"number"`
	Amount json.Number `json:"amount"`
}

// Payments is a payment provider. A second request with the same key has no effect.
type Payments interface {
	Charge(ctx context.Context, key string, amount json.Number) (payment string, err error)
	Refund(ctx context.Context, key, payment string) error
}

type shop struct {
	payments Payments
}

func newApp(payments Payments) *duely.App {
	app := duely.NewApp("shop")
	duely.Declare(app, Fulfil, shop{payments}.fulfil, duely.Spec{Timeout: time.Minute})
	duely.Declare(app, MakeInvoice, makeInvoice, duely.Spec{Retry: duely.Retry{Attempts: 3}})
	return app
}

// fulfil charges an order and waits for the warehouse. It refunds the order if that takes too long,
// or if the run is canceled meanwhile.
func (s shop) fulfil(ctx context.Context, order Order) (Invoice, error) {
	retry := duely.WithRetry(duely.Retry{Attempts: 5})
	payment, err := duely.Step(ctx, "charge", func(ctx context.Context) (string, error) {
		return s.payments.Charge(ctx, duely.StepKey(ctx), order.Amount)
	}, retry)
	if err != nil {
		return Invoice{}, err
	}

	_, err = duely.WaitFor[duely.None](ctx, "packed", duely.WithTimeout(48*time.Hour))
	if errors.Is(err, duely.ErrWaitTimeout) || errors.Is(err, duely.ErrCanceled) {
		err = errors.Join(err, duely.Do(duely.UndoContext(ctx), "refund", func(ctx context.Context) error {
			return s.payments.Refund(ctx, duely.StepKey(ctx), payment)
		}, retry))
	}
	if err != nil {
		return Invoice{}, err
	}
	return duely.CallChild(ctx, "invoice", MakeInvoice, order)
}

func makeInvoice(ctx context.Context, order Order) (Invoice, error) {
	duely.Logger(ctx).Info("invoicing", "order", order.ID)
	return Invoice{fmt.Sprint("INV-", order.ID), order.Amount}, nil
}

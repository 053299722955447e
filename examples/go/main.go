// Shop runs an order flow: it charges, waits for the warehouse, and then invoices or refunds.
//
//	shop work              run the worker
//	shop order ID AMOUNT   place an order, and wait for its invoice
//	shop packed ID         say that an order is packed
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"strconv"

	"duely.invalid/duely"
)

func main() {
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, args []string, out io.Writer) error {
	client, err := duely.NewClient(duely.ConfigFromEnv())
	if err != nil {
		return err
	}
	defer client.Close()

	switch {
	case len(args) == 1 && args[0] == "work":
		return newApp(loggedPayments{}).Run(ctx)
	case len(args) == 2 && args[0] == "packed":
		_, err := Fulfil.Signal(ctx, client, "order-"+args[1], "packed", nil)
		return err
	case len(args) == 3 && args[0] == "order":
		id, err := strconv.ParseInt(args[1], 10, 64)
		if err != nil {
			return err
		}
		invoice, err := Fulfil.Call(ctx, client, Order{id, json.Number(args[2])}, duely.WithKey("order-"+args[1]))
		if err == nil {
			fmt.Fprintln(out, invoice.Number, invoice.Amount)
		}
		return err
	}
	return errors.New("usage: shop work | order ID AMOUNT | packed ID")
}

// loggedPayments stands in for a payment provider.
type loggedPayments struct{}

func (loggedPayments) Charge(ctx context.Context, key string, amount json.Number) (string, error) {
	duely.Logger(ctx).Info("charged", "amount", amount)
	return "payment-" + key, nil
}

func (loggedPayments) Refund(ctx context.Context, _, payment string) error {
	duely.Logger(ctx).Info("refunded", "payment", payment)
	return nil
}

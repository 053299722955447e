package duely_test

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"log"
	"log/slog"
	"os"
	"time"

	"duely.invalid/duely"
)

type Order struct {
	ID    int64 `json:"id"`
	Cents int64 `json:"cents"`
}

type Receipt struct {
	Number string `json:"number"`
}

const Charge duely.Job[Order, Receipt] = "charge"

func charge(ctx context.Context, order Order) (Receipt, error) {
	duely.Logger(ctx).Info("charging", "order", order.ID)
	return Receipt{fmt.Sprint("R-", order.ID)}, nil
}

// A worker, which applies its job and works until SIGTERM.
func Example() {
	app := duely.NewApp("shop")
	duely.Declare(app, Charge, charge, duely.Spec{Timeout: time.Minute, Retry: duely.Retry{Attempts: 3}})
	if err := app.Run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func ExampleJob_Call() {
	client, err := duely.NewClient(duely.ConfigFromEnv())
	if err != nil {
		log.Fatal(err)
	}
	defer client.Close()

	receipt, err := Charge.Call(context.Background(), client, Order{ID: 42, Cents: 500}, duely.WithKey("order-42"))
	if failed, ok := errors.AsType[*duely.RunError](err); ok {
		fmt.Println("the run ended as", failed.Run.State)
	} else if err == nil {
		fmt.Println(receipt.Number)
	}
}

func ExampleUndoContext() {
	release := func(context.Context) error { return nil }
	reserve := func(context.Context) error { return nil }

	duely.Handle(duely.NewApp("shop"), "hold", func(ctx context.Context, _ duely.None) (_ duely.None, err error) {
		if err := duely.Do(ctx, "reserve", reserve); err != nil {
			return duely.None{}, err
		}
		defer func() {
			if err != nil {
				err = errors.Join(err, duely.Do(duely.UndoContext(ctx), "release", release))
			}
		}()
		return duely.WaitFor[duely.None](ctx, "paid", duely.WithTimeout(time.Hour))
	})
}

func ExampleFirst() {
	duely.Handle(duely.NewApp("shop"), "await-payment", func(ctx context.Context, _ duely.None) (*Receipt, error) {
		var receipt Receipt
		winner, err := duely.First(ctx, "payment", []duely.Case{
			duely.OnSignal("paid", &receipt),
			duely.OnSignal("withdrawn", nil),
		}, duely.WithTimeout(24*time.Hour))
		if err != nil || winner.Name == "withdrawn" {
			return nil, err
		}
		return &receipt, nil
	})
}

func ExampleMapReduce() {
	numbers := func(_ context.Context, count int, emit func(int) error) (err error) {
		for n := 0; n < count && err == nil; n++ {
			err = emit(n)
		}
		return err
	}
	square := func(_ context.Context, n int) (int, error) { return n * n, nil }
	sum := func(_ context.Context, outcomes iter.Seq2[duely.Outcome[int, int], error]) (total int, _ error) {
		for outcome, err := range outcomes {
			if err != nil {
				return 0, err
			}
			total += outcome.Result
		}
		return total, nil
	}
	duely.DeclareMap(duely.NewApp("maths"), "squares", duely.MapReduce(numbers, duely.Each(square), sum), duely.Spec{Batch: 100})
}

func ExampleNewLogHandler() {
	slog.SetDefault(slog.New(duely.NewLogHandler(slog.NewJSONHandler(os.Stderr, nil))))
}

func ExamplePermanent() {
	err := fmt.Errorf("order 42: %w", duely.Permanent(os.ErrNotExist))
	fmt.Println(err)
	fmt.Println(errors.Is(err, duely.ErrPermanent), errors.Is(err, os.ErrNotExist))
	// Output:
	// order 42: file does not exist
	// true true
}

func ExampleDeclarationError() {
	app := duely.NewApp("shop")
	duely.Declare(app, "charge card", charge, duely.Spec{})

	_, err := duely.NewWorker(app, duely.WorkerConfig{})
	if mistake, ok := errors.AsType[*duely.DeclarationError](err); ok {
		fmt.Println(mistake.Message)
	}
	// Output: name: must be 1 to 128 ASCII letters, digits, `-`, `_` and `.`, not "charge card"
}

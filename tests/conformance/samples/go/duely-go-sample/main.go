// Duely-go-sample is the Go SDK's sample worker. tests/conformance/README.md says what each handler must do.
package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"

	"duely.invalid/duely"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func run() error {
	app := duely.NewApp(cmp.Or(os.Getenv("SAMPLE_OWNER"), "sample"))
	app.TakeOver = os.Getenv("SAMPLE_TAKE_OVER") == "1"
	if job := os.Getenv("SAMPLE_JOB"); job != "" {
		var fields map[string]any
		if err := json.Unmarshal([]byte(job), &fields); err != nil {
			return fmt.Errorf("SAMPLE_JOB: %w", err)
		}
		name, _ := fields["name"].(string)
		delete(fields, "name")
		duely.Declare(app, duely.Job[duely.None, string](cmp.Or(name, "declared")), declared, duely.Spec{Extra: fields})
	}
	duely.Handle(app, "echo", echo)
	duely.Handle(app, "add", add)
	duely.Handle(app, "context", describe)
	duely.Handle(app, "fail", fail)
	duely.Handle(app, "crash", crash)
	duely.Handle(app, "not_json", notJSON)
	duely.Handle(app, "text", text)
	duely.Handle(app, "log", logLines)
	duely.Handle(app, "secret", secret)
	duely.Handle(app, "count", count)
	duely.Handle(app, "spin", spin)
	duely.Handle(app, "block", block)
	duely.Handle(app, "hold", hold)
	duely.Handle(app, "deaf", deaf)
	duely.Handle(app, "lock_twice", lockTwice)
	duely.Handle(app, "exact", exact)
	duely.Handle(app, "script", runScript)
	duely.HandleMap(app, "squares", duely.MapReduce(numbers, duely.Each(square), sum))
	duely.HandleMap(app, "squares_batched", duely.MapReduce(numbers, duely.Batch(squareAll), sum))
	return app.Run(context.Background())
}

func declared(context.Context, duely.None) (string, error) { return "declared", nil }

// Package duely runs Go functions as jobs of the Duely scheduler, and submits runs of them.
//
// A handler is a function from a context and an input to a result. Inputs and results travel as
// JSON, by the rules of [encoding/json]. A [Job] is a job's name with those two types, so that the
// compiler checks handlers, clients and child calls against each other.
//
//	const Charge duely.Job[Order, Receipt] = "charge"
//
//	app := duely.NewApp("shop")
//	duely.Declare(app, Charge, charge, duely.Spec{Timeout: time.Minute})
//	err := app.Run(ctx)
//
//	receipt, err := Charge.Call(ctx, client, order)
//
// # Steps
//
// [Step], [Sleep], [WaitFor], [WaitForApproval], [CallChild] and [First] are durable: the server
// records how each ends. While a handler waits, it gives its slot back. It is later run again from
// the top, and gets the recorded results. So it must keep its side effects inside steps, and return
// the errors that it does not know.
//
// # Stopping
//
// A handler's context ends when its attempt must stop, and [context.Cause] says why. See
// [ErrStopped], and [UndoContext] for the steps that undo a canceled run's work.
//
// The package duelytest tests handlers with or without a server.
package duely

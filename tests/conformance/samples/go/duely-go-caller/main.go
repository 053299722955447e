// Duely-go-caller calls a job with a 64-bit id and a decimal amount, and prints the two that come back.
//
//	duely-go-caller JOB ID AMOUNT
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"

	"duely.invalid/duely"
)

type payment struct {
	ID     int64       `json:"id"`
	Amount json.Number `json:"amount"`
}

func main() {
	if err := call(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func call(args []string) error {
	if len(args) != 3 {
		return errors.New("usage: duely-go-caller JOB ID AMOUNT")
	}
	id, err := strconv.ParseInt(args[1], 10, 64)
	if err != nil {
		return err
	}
	client, err := duely.NewClient(duely.ConfigFromEnv())
	if err != nil {
		return err
	}
	defer client.Close()
	job := duely.Job[payment, payment](args[0])
	result, err := job.Call(context.Background(), client, payment{id, json.Number(args[2])})
	if err != nil {
		return err
	}
	fmt.Println(result.ID, result.Amount)
	return nil
}

package duely

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"duely.invalid/duely/duelypb"
)

const largestPage = 1000

// RunFilter chooses runs for [Client.Runs]. A run must match each field that is not zero.
type RunFilter struct {
	Job  string
	Key  string
	Tags map[string]string
	// Params are the run's own, and not its job's defaults.
	Params map[string]string
	States []State
	// Limit is the most runs to return. The default is 100.
	Limit int
}

// Runs finds runs, unfinished ones first. [Client.Run] gives the whole of one.
func (c *Client) Runs(ctx context.Context, filter RunFilter) ([]*Run, error) {
	limit := cmp.Or(filter.Limit, 100)
	if limit < 0 {
		return nil, fmt.Errorf("the filter's Limit is negative: %d", limit)
	}
	wanted := &duelypb.RunFilter{Job: filter.Job, Key: filter.Key, Tags: filter.Tags, Params: filter.Params}
	for _, state := range filter.States {
		number, known := duelypb.RunState_value["RUN_STATE_"+strings.ToUpper(string(state))]
		if !known {
			return nil, fmt.Errorf("the filter's States: a run has no state %q", state)
		}
		wanted.States = append(wanted.States, duelypb.RunState(number))
	}
	if filter.Key != "" || len(filter.Tags) > 0 || len(filter.Params) > 0 {
		if err := c.requireFormat(ctx, "Key, Tags and Params"); err != nil {
			return nil, err
		}
	}
	request := &duelypb.ListRunsRequest{Namespace: c.namespace, Filter: wanted}
	var found []*Run
	places := map[string]int{}
	for {
		request.Limit = uint32(min(limit-len(found), largestPage))
		answer, err := c.api.ListRuns(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, message := range answer.Runs {
			run, _ := newRun(message, nil)
			// A run that ends meanwhile comes again on a later page.
			if place, seen := places[run.ID]; seen {
				found[place] = run
			} else {
				places[run.ID], found = len(found), append(found, run)
			}
		}
		if request.Page = answer.NextPage; request.Page == "" || len(found) >= limit {
			return found, nil
		}
	}
}

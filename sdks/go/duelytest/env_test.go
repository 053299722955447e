package duelytest_test

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"duely.invalid/duely"
	"duely.invalid/duely/duelytest"
)

const double duely.Job[int, int] = "double"

// setUp gives an environment that replays, with fn as a job and a fake of double, which fails on 13.
func setUp[Out any](t testing.TB, fn func(context.Context) (Out, error)) (*duelytest.Env, *duelytest.Run[Out]) {
	app := duely.NewApp("test")
	job := duely.Handle(app, "test", func(ctx context.Context, _ duely.None) (Out, error) { return fn(ctx) })
	env := duelytest.New(t, app)
	env.Replay = true
	duelytest.Fake(env, double, func(ctx context.Context, n int) (int, error) {
		if n == 13 {
			return 0, errors.New("unlucky")
		}
		return 2 * n, duely.Sleep(ctx, "think", time.Duration(n)*time.Hour)
	})
	return env, duelytest.Start(env, job, duely.None{}, duelytest.Options{})
}

func expect[Out any](t *testing.T, run *duelytest.Run[Out], want string) {
	t.Helper()
	if got := strings.TrimSpace(fmt.Sprintln(run.Result())); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func nothing(context.Context) error { return nil }

func TestTimeIsSkippedOnlyAsFarAsAsked(t *testing.T) {
	env, run := setUp(t, func(ctx context.Context) (int, error) {
		if err := duely.Sleep(ctx, "nap", time.Hour); err != nil {
			return 0, err
		}
		return duely.WaitFor[int](ctx, "go", duely.WithTimeout(time.Hour))
	})
	start := env.Now()
	env.Advance(2*time.Hour - time.Second)
	if waiting := run.Waiting(); !slices.Equal(waiting, []string{"go"}) {
		t.Fatal(waiting)
	}
	if _, err := run.Result(); !errors.Is(err, duely.ErrWaitTimeout) || env.Now().Sub(start) != 2*time.Hour {
		t.Error(err, env.Now().Sub(start))
	}
}

func TestAStepIsRetriedWithItsBackoffAndOneKey(t *testing.T) {
	var keys []string
	env, run := setUp(t, func(ctx context.Context) (int, error) {
		return duely.Step(ctx, "flaky", func(ctx context.Context) (int, error) {
			if keys = append(keys, duely.StepKey(ctx)); len(keys) < 3 {
				return 0, errors.New("broke")
			}
			return 7, nil
		}, duely.WithRetry(duely.Retry{Attempts: 3, Backoff: time.Minute}))
	})
	start := env.Now()
	expect(t, run, "7 <nil>")
	if step := run.Steps()[0]; step.Tries != 3 || step.Ended.Sub(start) != 3*time.Minute || len(slices.Compact(keys)) != 1 {
		t.Error(step, keys)
	}
}

func TestSignalsAndApprovals(t *testing.T) {
	handler := func(ctx context.Context) (string, error) {
		approvers, err := duely.WaitForApproval(ctx, "sign", duely.Approval{Count: 2})
		if err != nil {
			return "", err
		}
		early, err := duely.WaitFor[string](ctx, "early")
		return fmt.Sprint(approvers, " ", early), err
	}
	_, run := setUp(t, handler)
	run.Signal("early", "bird")
	for _, by := range []string{"ann", "ann", "bob"} {
		run.Approve("", by, "ok")
	}
	expect(t, run, "[{ann ok} {bob ok}] bird <nil>")

	_, run = setUp(t, handler)
	run.Reject("sign", "ann", "no")
	if _, err := run.Result(); !errors.Is(err, duely.ErrRejected) {
		t.Error(err)
	}
}

func TestChildren(t *testing.T) {
	_, run := setUp(t, func(ctx context.Context) ([]int, error) {
		results, err := duely.CallChildren(ctx, "part", double, []int{2, 13, 1})
		if errors.Is(err, duely.ErrChildFailed) {
			return results, nil
		}
		return nil, err
	})
	expect(t, run, "[4 0 2] <nil>")

	_, race := setUp(t, func(ctx context.Context) (string, error) {
		slow, err1 := duely.StartChild(ctx, "slow", double, 5)
		quick, err2 := duely.StartChild(ctx, "quick", double, 1)
		_, err3 := duely.StartDetached(ctx, "free", double, 9)
		if err := errors.Join(err1, err2, err3); err != nil {
			return "", err
		}
		var result int
		winner, err := duely.First(ctx, "race", []duely.Case{duely.OnChild(slow, nil), duely.OnChild(quick, &result), duely.OnSignal("stop", nil)})
		return fmt.Sprint(winner, result), err
	})
	expect(t, race, "{child quick} 2 <nil>")
	expect(t, race.Child("slow"), "<nil> the run was canceled")
	expect(t, race.Child("free"), "18 <nil>")
}

func TestAMapJobRunsAllOfItsPhases(t *testing.T) {
	split := func(_ context.Context, count int, emit func(int) error) (err error) {
		for n := 0; n < count && err == nil; n++ {
			err = emit(n)
		}
		return err
	}
	square := duely.Each(func(ctx context.Context, n int) (int, error) {
		if n == 4 {
			return 0, errors.New("four")
		}
		return n * n, duely.Sleep(ctx, "nap", time.Hour)
	})
	list := func(_ context.Context, outcomes iter.Seq2[duely.Outcome[int, int], error]) (text string, _ error) {
		for outcome := range outcomes {
			text += fmt.Sprint(outcome)
		}
		return text, nil
	}
	app := duely.NewApp("test")
	batched := duely.DeclareMap(app, "batched", duely.MapReduce(split, square, list), duely.Spec{Batch: 2, MaxFailed: 1})
	plain := duely.HandleMap(app, "plain", duely.Map(split, square))
	env := duelytest.New(t, app)
	expect(t, duelytest.Start(env, batched, 5, duelytest.Options{}), "{0 succeeded 0}{1 succeeded 1}{2 succeeded 4}{3 succeeded 9}{4 failed 0} <nil>")
	expect(t, duelytest.Start(env, batched, 0, duelytest.Options{}), "<nil>")
	expect(t, duelytest.Start(env, plain, 3, duelytest.Options{}), "{3 0} <nil>")
	expect(t, duelytest.Start(env, plain, 5, duelytest.Options{}), "{0 0} 1 items failed, the first with: four")
}

func TestAReplayRepeatsOnlyWhatIsOutsideSteps(t *testing.T) {
	var inside, outside int
	count := func(context.Context) error {
		inside++
		return nil
	}
	_, run := setUp(t, func(ctx context.Context) (int, error) {
		outside++
		return 0, errors.Join(duely.Do(ctx, "a", count), duely.Do(ctx, "a", count))
	})
	expect(t, run, "0 <nil>")
	if inside != 2 || outside != 4 {
		t.Error(inside, outside)
	}
}

// fatal stands in for a test that is expected to fail.
type fatal struct {
	testing.TB
	message chan string
}

func (f fatal) Fatal(args ...any) {
	f.message <- fmt.Sprint(args...)
	runtime.Goexit()
}

func (f fatal) Fatalf(format string, args ...any) { f.Fatal(fmt.Sprintf(format, args...)) }

func TestFaultsOfAHandlerFailTheTest(t *testing.T) {
	for want, handler := range map[string]func(context.Context) (string, error){
		"did not reach the step": func(ctx context.Context) (string, error) { return "", duely.Do(ctx, rand.Text(), nothing) },
		"and on a replay":        func(ctx context.Context) (string, error) { return rand.Text(), duely.Do(ctx, "a", nothing) },
		"waits for ever, at go":  func(ctx context.Context) (string, error) { return duely.WaitFor[string](ctx, "go") },
		"has no handler missing": func(ctx context.Context) (string, error) {
			return duely.CallChild(ctx, "a", duely.Job[int, string]("missing"), 1)
		},
	} {
		f := fatal{t, make(chan string, 2)}
		go func() {
			_, run := setUp(f, handler)
			f.message <- fmt.Sprint(run.Result())
		}()
		if got := <-f.message; !strings.Contains(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

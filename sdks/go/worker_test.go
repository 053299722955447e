package duely_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"duely.invalid/duely"
	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/duelytest"
)

func TestEveryFieldOfASpecReachesTheServer(t *testing.T) {
	t.Parallel()
	at := time.Date(2090, 1, 2, 3, 4, 5, 0, time.UTC)
	app := duely.NewApp("shop")
	duely.Declare(app, "all", charge, duely.Spec{
		Description: "d", Paused: true, Overlap: duely.OverlapQueue, Misfire: duely.MisfireAll, MisfireAfter: time.Hour,
		Schedule: duely.Schedule{Cron: "0 2 * * *", Timezone: "Europe/Berlin", Start: at, End: at.AddDate(1, 0, 0), Jitter: time.Second},
		Params:   map[string]string{"a": "1"}, RequiredParams: []string{"a"}, Secrets: []string{"KEY"},
		Mode: duely.ModeSharded, Shards: 2, Queue: "q", Lane: duely.LaneFast, Priority: -1, Placement: duely.Placement{Hash: "{a}"},
		Timeout: 1500 * time.Millisecond, StallTimeout: time.Second, Expires: time.Minute, LostAfter: 9 * time.Second,
		Retry: duely.Retry{Attempts: 3, Backoff: time.Second, MaxBackoff: time.Minute, Lost: new(0)},
		Lock:  "l", LockTimeout: time.Second, Concurrency: 2, PerWorker: 1, Limit: "m", Rate: "5/10s",
		OnSuccess: duely.FollowUp{Job: "pipeline"},
		OnFailure: duely.FollowUp{URL: "http://127.0.0.1:1/", Method: "PUT", Headers: map[string]string{"A": "b"}, Body: "x", Queue: "q"},
	})
	duely.DeclarePipeline(app, "pipeline", duely.Spec{},
		duely.PipelineStep{Name: "a", Handler: "all", Mode: duely.ModeMap, Batch: 5, MaxFailed: 1, Lock: "l"},
		duely.PipelineStep{Name: "b", Sleep: time.Hour, After: []string{"a"}},
		duely.PipelineStep{Name: "c", WaitFor: "go", Timeout: time.Hour},
		duely.PipelineStep{Name: "d", Approval: &duely.Approval{Count: 2, Role: "admin", NotSubmitter: true}},
	)
	a, page := map[string]string{"a": "1"}, duely.FollowUp{Job: "pipeline"}
	duely.Declare(app, "gated", charge, duely.Spec{
		Schedules: []duely.Schedule{{Cron: "0 2 * * *", Start: at, Params: a}, {At: at, Params: a}},
		Trigger:   duely.Trigger{Job: "all", If: "true", Params: a, Debounce: duely.Debounce{Key: "{a}", Quiet: time.Second, Max: time.Minute}},
		Needs:     []duely.Need{{Job: "hooked", Same: "hour"}}, NeedsTimeout: time.Hour, Deadline: time.Minute,
		Concurrency: 2, ConcurrencyKey: "{a}", Rate: "1/s", RateKey: "r{a}", Fair: "f{a}",
		OnLate: page, OnFinish: duely.FollowUps(duely.FollowUps(page), duely.FollowUp{URL: "http://127.0.0.1:1/"}),
	})
	hook := duely.Trigger{Webhook: duely.Webhook{Scheme: "github", Secret: "repo"}, Batch: duely.EventBatch{Size: 2, Wait: time.Second}}
	duely.DeclarePipeline(app, "hooked", duely.Spec{Trigger: hook},
		duely.PipelineStep{Name: "a", Handler: "all", If: "true"},
		duely.PipelineStep{Name: "b", Handler: "all", After: []string{"a"}, When: duely.WhenFailed},
	)
	server := duelytest.StartServer(t)
	server.StartWorker(app, duely.WorkerConfig{})

	for name, text := range map[string]string{
		"all": `{"name": "all", "description": "d", "run": {"handler": "all"},
			"schedule": {"cron": "0 2 * * *", "timezone": "Europe/Berlin", "start": "2090-01-02T03:04:05Z", "end": "2091-01-02T03:04:05Z", "jitter": "1s"},
			"overlap": "OVERLAP_QUEUE", "misfire": "MISFIRE_ALL", "misfire_after": "3600s",
			"params": {"a": "1"}, "required_params": ["a"], "secrets": ["KEY"], "fanout": {"mode": "MODE_SHARDED", "shards": 2},
			"queue": "q", "lane": "LANE_FAST", "priority": -1, "placement": {"hash": "{a}"},
			"timeout": "1.5s", "stall_timeout": "1s", "expires": "60s", "lost_after": "9s",
			"retry": {"attempts": 3, "backoff": "1s", "max_backoff": "60s", "lost": 0},
			"lock": "l", "lock_timeout": "1s", "concurrency": 2, "per_worker": 1, "limit": "m", "rate": {"count": 5, "per": "10s"},
			"on_success": {"job": "pipeline"},
			"on_failure": {"http": {"url": "http://127.0.0.1:1/", "method": "PUT", "headers": {"A": "b"}, "body": "x"}, "queue": "q"}}`,
		"pipeline": `{"name": "pipeline", "steps": [
			{"name": "a", "run": {"handler": "all"}, "fanout": {"mode": "MODE_MAP", "batch": 5, "max_failed": 1}, "lock": "l"},
			{"name": "b", "sleep": "3600s", "after": ["a"]},
			{"name": "c", "wait_for": "go", "timeout": "3600s"},
			{"name": "d", "approval": {"count": 2, "role": "admin", "not_submitter": true}}]}`,
		"gated": `{"name": "gated", "run": {"handler": "gated"}, "schedules": [
				{"cron": "0 2 * * *", "start": "2090-01-02T03:04:05Z", "params": {"a": "1"}},
				{"at": "2090-01-02T03:04:05Z", "params": {"a": "1"}}],
			"trigger": {"job": "all", "condition": "true", "params": {"a": "1"}, "debounce": {"key": "{a}", "quiet": "1s", "max": "60s"}},
			"needs": [{"job": "hooked", "same": "hour"}], "needs_timeout": "3600s", "deadline": "60s",
			"concurrency": 2, "concurrency_key": "{a}", "rate": {"count": 1}, "rate_key": "r{a}", "fair": "f{a}",
			"on_late": [{"job": "pipeline"}], "on_finish": {"job": "pipeline"}, "more_on_finish": [{"http": {"url": "http://127.0.0.1:1/"}}]}`,
		"hooked": `{"name": "hooked",
			"trigger": {"webhook": {"scheme": "WEBHOOK_SCHEME_GITHUB", "secret": "repo"}, "batch": {"size": 2, "wait": "1s"}},
			"steps": [
				{"name": "a", "run": {"handler": "all"}, "condition": "true"},
				{"name": "b", "run": {"handler": "all"}, "after": ["a"], "when": "WHEN_FAILED"}]}`,
	} {
		want := &duelypb.JobSpec{}
		ok(t, protojson.Unmarshal([]byte(text), want))
		stored, err := server.Client.API().GetJob(t.Context(), &duelypb.JobRequest{Name: name})
		ok(t, err)
		if !proto.Equal(stored.Job.Spec, want) {
			t.Errorf("got %v\nwant %v", stored.Job.Spec, want)
		}
		equal(t, stored.Job.Paused, name == "all")
	}
}

func TestABadDeclarationNamesItsFunctionAndField(t *testing.T) {
	t.Parallel()
	app := duely.NewApp("shop")
	duely.Declare(app, Charge, charge, duely.Spec{Schedule: duely.Schedule{Cron: "61 * * * *"}})
	worker, err := duely.NewWorker(app, duely.WorkerConfig{Config: duelytest.StartServer(t).Config})
	ok(t, err)
	mistake, found := errors.AsType[*duely.DeclarationError](worker.Run(t.Context()))
	if !found || mistake.Job != "charge" || !strings.HasPrefix(mistake.Source, "duely_test.charge (") || !strings.Contains(mistake.Source, "worker_test.go:") {
		t.Fatalf("got %#v", mistake)
	}
	fails(t, worker.WaitReady(t.Context()), "schedule.cron")

	duely.Handle(app, Charge, charge)
	duely.Handle(app, duely.Job[int, int]("none"), nil)
	duely.Declare(app, "map", charge, duely.Spec{Mode: duely.ModeMap, Lock: "a", Extra: map[string]any{"lock": "b"}})
	_, err = duely.NewWorker(app, duely.WorkerConfig{})
	for _, text := range []string{"is named charge too", "none is nil", "DeclareMap", "lock: it is set both"} {
		fails(t, err, text)
	}
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	for text, config := range map[string]duely.WorkerConfig{
		"slots":             {Slots: -1},
		"fast slots":        {Slots: 1, FastSlots: 2},
		"http or https":     {Config: duely.Config{Servers: []string{"ftp://localhost"}}},
		"HOST:PORT":         {Config: duely.Config{Servers: []string{"localhost:1/path"}}},
		"65535":             {Config: duely.Config{Servers: []string{"localhost:70000"}}},
		"token":             {Config: duely.Config{Token: "a\nb"}},
		"no PEM":            {Config: duely.Config{TLSCA: "go.mod"}},
		"no variable":       {Secrets: []string{"DUELY_NO_SUCH_VARIABLE"}},
		"secrets directory": {SecretsDir: "go.mod"},
		"UTF-8":             {Name: "\xff"},
	} {
		_, err := duely.NewWorker(duely.NewApp("shop"), config)
		fails(t, err, text)
	}
}

func TestSettingsComeFromTheEnvironment(t *testing.T) {
	for name, value := range map[string]string{"SERVER": "a:1, b:2", "LABEL": "x=1,y=", "DRAIN_TIMEOUT": "1w1.5d1h", "KILL_GRACE": "0s"} {
		t.Setenv("DUELY_"+name, value)
	}
	config, err := duely.WorkerConfigFromEnv()
	ok(t, err)
	equal(t, config.Servers, []string{"a:1", "b:2"})
	equal(t, config.Labels, map[string]string{"x": "1", "y": ""})
	equal(t, config.DrainTimeout, 205*time.Hour)
	equal(t, config.KillGrace < 0, true)

	t.Setenv("DUELY_KILL_GRACE", "3")
	_, err = duely.WorkerConfigFromEnv()
	fails(t, err, "DUELY_KILL_GRACE")
}

func TestAWorkerOutlivesWhateverItsHandlersDo(t *testing.T) {
	t.Parallel()
	app := duely.NewApp("shop")
	ended := make(chan struct{})
	misbehave := duely.Declare(app, "misbehave", func(ctx context.Context, how string) (string, error) {
		switch how {
		case "exit":
			runtime.Goexit()
		case "bytes":
			return "", errors.New("bad \xff" + strings.Repeat("é", 5000))
		case "nil":
			return "", (*os.PathError)(nil)
		case "loop":
			defer close(ended)
			for {
				_ = duely.Sleep(ctx, "nap", time.Hour)
			}
		}
		return duely.Secret(ctx, how)
	}, duely.Spec{Secrets: []string{"KEY"}})
	secrets := t.TempDir()
	server := duelytest.StartServer(t)
	worker := server.StartWorker(app, duely.WorkerConfig{SecretsDir: secrets, KillGrace: -1})
	probe := httptest.NewRecorder()
	worker.Probes().ServeHTTP(probe, httptest.NewRequest(http.MethodGet, "/readyz", nil))
	equal(t, probe.Code, http.StatusOK)

	// No task can start until the worker has noticed this file.
	ok(t, os.WriteFile(filepath.Join(secrets, "KEY"), []byte("hunter2\n"), 0o600))
	for how, text := range map[string]string{"exit": "Goexit", "bytes": "bad \uFFFDé", "nil": "nil"} {
		_, err := misbehave.Call(t.Context(), server.Client, how)
		fails(t, err, text)
	}
	_, err := misbehave.Submit(t.Context(), server.Client, "loop")
	ok(t, err)
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Fatal("the loop that ignores its suspension goes on")
	}
	masked, err := misbehave.Call(t.Context(), server.Client, "KEY")
	ok(t, err)
	equal(t, masked, "***")
}

func TestTheJobsRetryRunsABranchsFailedStepAgain(t *testing.T) {
	t.Parallel()
	app := duely.NewApp("shop")
	var n notes
	job := duely.Declare(app, "branches", func(ctx context.Context, _ duely.None) (int, error) {
		number, failed := duely.AttemptFrom(ctx).Number, make(chan struct{})
		return number, duely.Parallel(ctx,
			func(ctx context.Context) error {
				defer close(failed)
				return duely.Do(ctx, "flaky", func(context.Context) error {
					if number == 1 {
						return errors.New("broke")
					}
					return nil
				})
			},
			func(ctx context.Context) error {
				<-failed
				return n.do(ctx, "later")
			},
		)
	}, duely.Spec{Retry: duely.Retry{Attempts: 2, Backoff: 10 * time.Millisecond}})
	server := duelytest.StartServer(t)
	server.StartWorker(app, duely.WorkerConfig{})
	number, err := job.Call(t.Context(), server.Client, duely.None{})
	ok(t, err)
	equal(t, number, 2)
	n.mu.Lock()
	defer n.mu.Unlock()
	equal(t, n.ran, []string{"later"})
}

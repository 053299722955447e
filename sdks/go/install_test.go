package duely_test

import (
	"archive/zip"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"duely.invalid/duely"
	"duely.invalid/duely/duelytest"
)

const modulePath = "duely.invalid/duely"

const program = `package main

import (
	"context"
	"fmt"
	"log"

	"duely.invalid/duely"
)

func main() {
	ctx, app := context.Background(), duely.NewApp("outside")
	greet := duely.Declare(app, "greet", func(_ context.Context, name string) (string, error) { return "hello " + name, nil }, duely.Spec{})
	worker := must(duely.NewWorker(app, must(duely.WorkerConfigFromEnv())))
	go worker.Run(ctx)
	must(0, worker.WaitReady(ctx))
	fmt.Print(must(greet.Call(ctx, must(duely.NewClient(duely.ConfigFromEnv())), "Ada")))
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
`

func TestTheModuleInstallsIntoAnEmptyProject(t *testing.T) {
	t.Parallel()
	proxy, project, tools, version := t.TempDir(), t.TempDir(), t.TempDir(), "v"+duely.Version
	publish(t, proxy, version)
	// A protoc that fails shows that none is needed.
	ok(t, os.WriteFile(filepath.Join(tools, "protoc"), []byte("#!/bin/sh\nexit 1\n"), 0o755))
	ok(t, os.WriteFile(filepath.Join(project, "main.go"), []byte(program), 0o644))

	var env []string
	run := func(args ...string) string {
		t.Helper()
		command := exec.CommandContext(t.Context(), "go", args...)
		var stderr strings.Builder
		command.Dir, command.Stderr = project, &stderr
		command.Env = append(command.Environ(), env...)
		out, err := command.Output()
		if err != nil {
			t.Fatalf("go %v: %v\n%s", args, err, &stderr)
		}
		return strings.TrimSpace(string(out))
	}
	env = []string{
		// The dependencies come from the machine's own downloads, into an empty cache.
		"GOPROXY=file://" + proxy + ",file://" + run("env", "GOMODCACHE") + "/cache/download",
		"GOMODCACHE=" + t.TempDir(),
		"GOFLAGS=-modcacherw " + run("env", "GOFLAGS"),
		"GOSUMDB=off",
		"PATH=" + tools + string(os.PathListSeparator) + os.Getenv("PATH"),
		"DUELY_SERVER=" + duelytest.StartServer(t).Config.Servers[0],
		"DUELY_TOKEN=", "DUELY_NAMESPACE=", "DUELY_TLS_CA=",
	}
	run("mod", "init", "outside")
	run("get", modulePath+"@"+version)
	equal(t, run("run", "."), "hello Ada")
}

// publish puts this module into a directory that serves as a module proxy.
func publish(t *testing.T, proxy, version string) {
	dir := filepath.Join(proxy, modulePath, "@v")
	ok(t, os.MkdirAll(dir, 0o755))
	mod, err := os.ReadFile("go.mod")
	ok(t, err)
	ok(t, os.WriteFile(filepath.Join(dir, version+".mod"), mod, 0o644))
	ok(t, os.WriteFile(filepath.Join(dir, version+".info"), []byte(`{"Version": "`+version+`"}`), 0o644))
	ok(t, os.WriteFile(filepath.Join(dir, "list"), []byte(version+"\n"), 0o644))

	file, err := os.Create(filepath.Join(dir, version+".zip"))
	ok(t, err)
	defer file.Close()
	archive := zip.NewWriter(file)
	ok(t, filepath.WalkDir(".", func(path string, entry fs.DirEntry, err error) error {
		switch {
		case path == "tools": // It is a module of its own.
			return fs.SkipDir
		case err != nil || entry.IsDir():
			return err
		}
		data, err := os.ReadFile(path)
		ok(t, err)
		member, err := archive.Create(modulePath + "@" + version + "/" + filepath.ToSlash(path))
		ok(t, err)
		_, err = member.Write(data)
		return err
	}))
	ok(t, archive.Close())
}

package worker

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A name that stays inside the directory, and passes over Kubernetes' own ..data entries.
var secretName = regexp.MustCompile(`^[A-Za-z0-9_-][A-Za-z0-9_.-]*$`)

// Secrets are those that a worker offers: some variables, and the files of a directory.
type Secrets struct {
	variables map[string]string
	directory string
}

// NewSecrets reads the variables now. The directory, which may be "", is read at each use.
func NewSecrets(variables []string, directory string) (*Secrets, error) {
	s := &Secrets{map[string]string{}, directory}
	for _, name := range variables {
		if !secretName.MatchString(name) {
			// Whoever wrote NAME=VALUE must not find the value in a log.
			return nil, errors.New("secrets: expected the names of variables")
		}
		value, ok := os.LookupEnv(name)
		if !ok {
			return nil, fmt.Errorf("secrets: the environment has no variable %s", name)
		}
		s.variables[name] = value
	}
	if directory != "" {
		if _, err := os.ReadDir(directory); err != nil {
			return nil, fmt.Errorf("secrets directory: %w", err)
		}
	}
	return s, nil
}

func (s *Secrets) names() []string {
	names := slices.Collect(maps.Keys(s.variables))
	if s.directory != "" {
		// A directory that cannot be read offers nothing, and `duely why` says what a task lacks.
		entries, _ := os.ReadDir(s.directory)
		for _, entry := range entries {
			info, err := os.Stat(filepath.Join(s.directory, entry.Name()))
			if err == nil && info.Mode().IsRegular() && secretName.MatchString(entry.Name()) {
				names = append(names, entry.Name())
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names)
}

func (s *Secrets) values(names []string) (map[string]string, error) {
	values := make(map[string]string, len(names))
	for _, name := range names {
		if value, ok := s.variables[name]; ok {
			values[name] = value
			continue
		}
		if s.directory == "" || !secretName.MatchString(name) {
			return nil, fmt.Errorf("this worker does not offer the secret %s", name)
		}
		data, err := os.ReadFile(filepath.Join(s.directory, name))
		if err != nil {
			return nil, fmt.Errorf("cannot read the secret %s: %w", name, err)
		}
		// Editors and echo put a byte order mark before a secret, and a line break after it.
		value, ended := strings.CutSuffix(strings.TrimPrefix(string(data), "\uFEFF"), "\n")
		if ended {
			value = strings.TrimSuffix(value, "\r")
		}
		values[name] = value
	}
	return values, nil
}

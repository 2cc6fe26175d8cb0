package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// shell runs the binary's commands, as an operator would.
type shell struct {
	t     *testing.T
	env   []string
	flags []string
	stdin string
}

// shell has the flags of the cluster's controller.
func (c cluster) shell(t *testing.T, flags ...string) shell {
	return shell{t: t, env: c.Env, flags: append(c.Flags(), flags...)}
}

// bareShell has no flags, no kubeconfig and no credentials.
func bareShell(t *testing.T) shell { return shell{t: t, env: []string{"HOME=" + t.TempDir()}} }

func (s shell) with(flags ...string) shell {
	s.flags = slices.Concat(s.flags, flags)
	return s
}

func (s shell) typing(text string) shell {
	s.stdin = text
	return s
}

// output is what a command printed.
type output struct {
	t                       *testing.T
	command, stdout, stderr string
}

func (s shell) run(status int, args ...string) output {
	s.t.Helper()
	cmd := exec.CommandContext(s.t.Context(), built(s.t, buildHawser), slices.Concat(args, s.flags)...)
	var stdout, stderr strings.Builder
	cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = s.env, strings.NewReader(s.stdin), &stdout, &stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		check(s.t, err)
	}
	o := output{s.t, "hawser " + strings.Join(args, " "), stdout.String(), stderr.String()}
	s.t.Logf("%s\n%s%s", o.command, o.stdout, o.stderr)
	if got := cmd.ProcessState.ExitCode(); got != status {
		s.t.Fatalf("%s: exit status %d, want %d", o.command, got, status)
	}
	return o
}

func (o output) has(phrases ...string) output {
	o.t.Helper()
	for _, phrase := range phrases {
		if !strings.Contains(o.stdout+o.stderr, phrase) {
			o.t.Errorf("%s does not print %q", o.command, phrase)
		}
	}
	return o
}

func (o output) lacks(phrases ...string) output {
	o.t.Helper()
	for _, phrase := range phrases {
		if strings.Contains(o.stdout+o.stderr, phrase) {
			o.t.Errorf("%s prints %q", o.command, phrase)
		}
	}
	return o
}

// hasJSON requires a value at each path, such as "summary.writes" or "clouds.0.cloud".
func (o output) hasJSON(want map[string]any) {
	o.t.Helper()
	var document any
	check(o.t, json.Unmarshal([]byte(o.stdout), &document))
	for path, value := range want {
		at := document
		for step := range strings.SplitSeq(path, ".") {
			children, _ := at.(map[string]any)
			if list, ok := at.([]any); ok {
				children = map[string]any{}
				for i, item := range list {
					children[fmt.Sprint(i)] = item
				}
			}
			at = children[step]
		}
		if fmt.Sprint(at) != fmt.Sprint(value) {
			o.t.Errorf("%s: %s is %v, want %v", o.command, path, at, value)
		}
	}
}

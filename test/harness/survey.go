package harness

import (
	"fmt"
	"slices"
	"strings"

	"github.com/hawser/hawser/internal/controller"
	"github.com/hawser/hawser/internal/manager"
)

// Flags returns the Config that a process started now would have, for a test
// that runs something other than the controllers.
func (c *Cluster) Flags() manager.Config { return c.config(c.T.Context()) }

// Survey opens the clouds read-only, as the operator's commands do. Its calls
// count at the simulator's gate until the test ends or done is called.
func (c *Cluster) Survey() (_ *manager.Survey, done func()) {
	c.T.Helper()
	return c.survey(true)
}

// WritableSurvey is Survey for a test that applies an Owned resource's plan.
func (c *Cluster) WritableSurvey() (_ *manager.Survey, done func()) {
	c.T.Helper()
	return c.survey(false)
}

func (c *Cluster) survey(readOnly bool) (*manager.Survey, func()) {
	c.T.Helper()
	ctx, cancel := c.logging()
	c.T.Cleanup(cancel)
	survey, err := manager.NewSurvey(ctx, c.config(ctx), readOnly)
	c.must(err)
	return survey, cancel
}

// Plan returns what `hawser plan` would show, leaving out subjects with nothing
// to write and no error.
func (c *Cluster) Plan() []controller.Work {
	c.T.Helper()
	survey, done := c.Survey()
	defer done()
	var works []controller.Work
	for _, surveyed := range survey.Clouds {
		if surveyed.Err != nil {
			works = append(works, controller.Work{Subject: "cloud/" + surveyed.Name, Err: surveyed.Err})
			continue
		}
		works = append(works, surveyed.Preview(c.T.Context(), func(string) bool { return true })...)
	}
	return slices.DeleteFunc(works, func(w controller.Work) bool { return w.Plan.Empty() && w.Err == nil })
}

// Describe prints a plan.
func Describe(works []controller.Work) string {
	var text strings.Builder
	for _, w := range works {
		fmt.Fprintf(&text, "%s:\n%s", w.Subject, w.Plan)
		if w.Err != nil {
			fmt.Fprintf(&text, "error: %v\n", w.Err)
		}
	}
	return text.String()
}

package cloud

import "github.com/hawser/hawser/internal/fault"

// Severity grades a Finding.
type Severity string

// The severities.
const (
	OK      Severity = "ok"
	Warning Severity = "warning"
	Failure Severity = "failure"
)

// Finding is one line of a checkup.
type Finding struct {
	Severity Severity `json:"severity"`
	// Subject is what was checked, such as "subnets".
	Subject string `json:"subject"`
	Message string `json:"message"`
	Cure    string `json:"cure,omitempty"`
}

// Report collects the findings of one checkup.
type Report struct {
	Findings []Finding
	// DeniedCure is how Failed says that a missing permission is granted.
	DeniedCure string
}

// Pass records that subject is in order.
func (r *Report) Pass(subject, message string) { r.add(OK, subject, message, "") }

// Warn records what may cause trouble. cure may be empty.
func (r *Report) Warn(subject, message, cure string) { r.add(Warning, subject, message, cure) }

// Fail records what stops the controller. cure may be empty.
func (r *Report) Fail(subject, message, cure string) { r.add(Failure, subject, message, cure) }

// Failed records a read's error, and reports whether there was one. A denial
// goes under "permissions", whatever was being read.
func (r *Report) Failed(subject string, err error) bool {
	if fault.Is(err, fault.Denied) {
		return r.FailedWith("permissions", err, r.DeniedCure)
	}
	return r.FailedWith(subject, err, "")
}

// FailedWith is Failed with one subject and cure for every kind of error.
func (r *Report) FailedWith(subject string, err error, cure string) bool {
	if err != nil {
		r.Fail(subject, err.Error(), cure)
	}
	return err != nil
}

func (r *Report) add(severity Severity, subject, message, cure string) {
	r.Findings = append(r.Findings, Finding{Severity: severity, Subject: subject, Message: message, Cure: cure})
}

// NearLimit reports whether a quota deserves a warning: four fifths are used.
func NearLimit[N int | float64](used, limit N) bool { return used*5 >= limit*4 }

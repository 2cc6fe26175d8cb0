package fault

import (
	"net/http"
	"strconv"
	"time"
)

// OfStatus is the class of an HTTP status, where the cloud's own error code says
// no more. It is never Gone: a proxy or a wrong endpoint answers 404 too.
func OfStatus(status int) Class {
	switch status {
	case http.StatusTooManyRequests:
		return Throttled
	case http.StatusUnauthorized, http.StatusForbidden:
		return Denied
	case http.StatusConflict, http.StatusPreconditionFailed:
		return Conflict
	case http.StatusBadRequest:
		return Invalid
	default:
		return Unknown
	}
}

// RetryAfter reads that header in seconds or as a date, and returns 0 without it.
func RetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 31); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if date, err := http.ParseTime(value); err == nil {
		return max(time.Until(date), 0)
	}
	return 0
}

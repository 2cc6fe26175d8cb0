package pace

import (
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/hawser/hawser/internal/fault"
	"github.com/hawser/hawser/internal/snapshot"
)

// loginPause keeps within the usual policy of five failures in three minutes.
const loginPause = time.Minute

// Logins spaces out attempts with credentials that were refused, since a run of
// them locks the account for all its users. It should outlive each opening of a
// cloud. The zero value is ready to use.
type Logins struct {
	refusals snapshot.Memo[[sha256.Size]byte, error]
}

// Try runs login, unless it was Denied with the same credentials a moment ago:
// then that error is returned again.
func (l *Logins) Try(login func() error, credentials ...string) error {
	key := sha256.Sum256(fmt.Appendf(nil, "%q", credentials))
	if err := l.refusals.Get(key); err != nil {
		return err
	}
	err := login()
	if fault.Is(err, fault.Denied) {
		l.refusals.Put(key, err, loginPause)
	}
	return err
}

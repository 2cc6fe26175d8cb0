package vsphere

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"

	vimfault "github.com/vmware/govmomi/fault"
	"github.com/vmware/govmomi/vim25/types"

	"github.com/hawser/hawser/internal/fault"
)

// statusError is an HTTP status, which govmomi's own errors keep private.
type statusError int

func (s statusError) Error() string { return fmt.Sprintf("%d %s", int(s), http.StatusText(int(s))) }

var errExpired = errors.New("the session has ended")

// classify never returns Gone: only a complete list can show that a VM is.
func classify(err error) error {
	var denied *types.NoPermission
	status, _ := errors.AsType[statusError](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case err == nil:
		return nil
	// A session's views and its property collector go when it does.
	case vimfault.Is(err, &types.NotAuthenticated{}), vimfault.Is(err, &types.ManagedObjectNotFound{}):
		return fault.Errorf(fault.Conflict, "%w: %w", errExpired, err)
	case vimfault.Is(err, &types.NoPermission{}):
		if _, ok := vimfault.As(err, &denied); ok && denied.PrivilegeId != "" {
			return fault.Errorf(fault.Denied, "%w (privilege %s)", err, denied.PrivilegeId)
		}
		return fault.Wrap(fault.Denied, err)
	case vimfault.Is(err, &types.InvalidLogin{}), status == http.StatusUnauthorized, status == http.StatusForbidden:
		return fault.Wrap(fault.Denied, err)
	case status != 0:
		return fault.Wrap(fault.Throttled, err)
	case untrusted:
		return fault.Errorf(fault.Denied, "%w; set the CA file or the thumbprint", err)
	default:
		return err
	}
}

var errNoReply = errors.New("the reply holds neither a result nor a fault")

package service

import (
	"cmp"
	"time"

	"github.com/hawser/hawser/internal/cloud"
	"github.com/hawser/hawser/internal/fault"
)

func (j *job) tellSynced(kind cloud.SyncKind, began time.Time, err error) {
	if j.Cloud.Synced != nil {
		j.Cloud.Synced(cloud.Sync{Service: j.svc, Kind: kind, Took: time.Since(began), Err: err})
	}
}

// beginSync starts the clock, unless an earlier attempt has left it running.
func (j *job) beginSync() { j.began = cmp.Or(j.began, time.Now()) }

// endSync tells the provider how a task went. One that only waits for the cloud has not ended.
func (j *job) endSync(t task, m mode, err error) {
	if fault.Is(err, fault.NotReady) && j.passing(err) {
		return
	}
	began := j.began
	j.began = time.Time{}
	switch {
	case j.elsewhere:
		j.tellSynced(cloud.SyncForget, began, nil)
	case t == remove:
		j.tellSynced(cloud.SyncRemove, began, err)
	case t == keepServing || m.nodes:
		j.tellSynced(cloud.SyncBackends, began, err)
	case t == ensure && m.patrol && !j.wrote && err == nil:
		j.tellSynced(cloud.SyncCheck, began, nil)
	case t == ensure:
		j.tellSynced(cloud.SyncEnsure, began, err)
	}
}

package snapshot

import (
	"maps"
	"testing"
	"testing/synctest"
	"time"
)

func TestMemoForgetsEachEntryInItsOwnTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var m Memo[string, int]
		m.Put("brief", 1, time.Minute)
		m.Put("lasting", 2, time.Hour)
		if m.Get("brief") != 1 || m.Get("other") != 0 {
			t.Errorf("at first it holds %v", m.All())
		}
		time.Sleep(time.Minute)
		if m.Get("brief") != 0 || !maps.Equal(m.All(), map[string]int{"lasting": 2}) {
			t.Errorf("after a minute it holds %v", m.All())
		}
	})
}

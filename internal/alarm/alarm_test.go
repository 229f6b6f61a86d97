package alarm

import (
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestRingsOnceForEachSetting(t *testing.T) {
	for name, newTimer := range map[string]func(func()) Timer{"runtime": Runtime, "quiet": Quiet} {
		t.Run(name, func(t *testing.T) {
			rings := make(chan struct{}, 10)
			timer := newTimer(func() { rings <- struct{}{} })
			defer timer.Close()
			for _, delay := range []time.Duration{-time.Second, 0, time.Millisecond} {
				timer.Set(time.Hour)
				timer.Set(delay)
				select {
				case <-rings:
				case <-time.After(time.Minute):
					t.Fatalf("a delay of %s did not ring", delay)
				}
			}
			if len(rings) > 0 {
				t.Errorf("%d rings too many", len(rings))
			}
		})
	}
}

package answers

import (
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
)

func TestACrowdSharesOneAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var pool Pool
		made, ready := 0, make(chan struct{})
		ask := func() {
			answer, err := pool.Make("status", func(w io.Writer) error {
				made++
				<-ready
				_, err := io.WriteString(w, "fine")
				return err
			})
			var got strings.Builder
			if answer.Send(&got, nil); err != nil || got.String() != "fine" {
				t.Errorf("got %q, %v", &got, err)
			}
		}
		for range 500 {
			go ask()
		}
		synctest.Wait()
		close(ready)
		synctest.Wait()
		if ask(); made != 2 {
			t.Errorf("a crowd and a later client took %d answers, want 2", made)
		}
	})
}

func TestClientsThatNeverReadHoldLimitedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1 << 20
		var pool Pool
		waiting := make(chan struct{}, 100)
		for n := range cap(waiting) {
			answer, _ := pool.Make("status", func(w io.Writer) error {
				_, err := w.Write(make([]byte, size))
				return err
			})
			client, _ := net.Pipe()
			defer client.Close()
			waiting <- struct{}{}
			go func() {
				answer.Send(client, func() { client.Close() })
				<-waiting
			}()
			synctest.Wait()
			if held := len(waiting) * size; held > 2*batchSize || held < min((n+1)*size, batchSize) {
				t.Fatalf("after %d clients, %d are still being answered", n+1, len(waiting))
			}
		}
	})
}

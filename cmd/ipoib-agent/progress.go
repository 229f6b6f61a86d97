package main

import (
	"fmt"
	"io"
	"sync"
	"time"

	"ipoib-agent/internal/base/text"
	"ipoib-agent/internal/fabric/read/live"
)

// showProgress shows on one line of the terminal how far the reading of the fabric has come, once that has taken a
// second. The function that it returns removes the line.
func showProgress(w io.Writer, p *live.Progress) (stop func()) {
	const eraseLine = "\r\x1b[K"
	done := make(chan struct{})
	var drawing sync.WaitGroup
	drawing.Go(func() {
		erase := ""
		for pause := time.Second; ; pause = time.Second / 5 {
			select {
			case <-done:
				fmt.Fprint(w, erase)
				return
			case <-time.After(pause):
			}
			line := "waiting for the subnet manager's tables"
			if total := p.Total.Load(); total > 0 {
				line = fmt.Sprintf("asked about %s of %s ports",
					text.Thousands(int(p.Done.Load())), text.Thousands(int(total)))
			}
			erase = eraseLine
			fmt.Fprint(w, erase, line)
		}
	})
	return func() {
		close(done)
		drawing.Wait()
	}
}

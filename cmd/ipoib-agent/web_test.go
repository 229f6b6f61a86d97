package main

import (
	"fmt"
	"net/http"
	"path/filepath"
	"testing"

	"golang.org/x/crypto/bcrypt"

	"ipoib-agent/internal/base/access"
	"ipoib-agent/internal/test/lab"
)

func TestOnlyAPasswordThatIsCheckedAuthenticates(t *testing.T) {
	hash, err := bcrypt.GenerateFromPassword([]byte("secret"), bcrypt.MinCost)
	if err != nil {
		t.Fatal(err)
	}
	for content, want := range map[string]string{
		"":                                   "200 OK\nfalse",
		"http_server_config: {http2: false}": "200 OK\nfalse",
		fmt.Sprintf("basic_auth_users: {admin: '%s'}", hash): "200 OK\ntrue",
	} {
		address, file := lab.FreeAddress(t), ""
		if content != "" {
			file = filepath.Join(t.TempDir(), "web.yml")
			lab.WriteFile(t, file, content)
		}
		server := newWebServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, access.IsAuthenticated(r)) }), textLogger(t.Output(), 0))
		if err := server.listen(address, file); err != nil {
			t.Fatal(err)
		}
		wantIn(t, get(&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}, "http://admin:secret@"+address), want)
		server.close()
	}
}

// Tests use only loopback, so a proxy's header stands in for another host.
func TestOtherHostsGetOnlyMetricsAndHealth(t *testing.T) {
	t.Parallel()
	_, d := startOnEmptyHost(t)
	client := &http.Client{Transport: proxied{}}
	for path, want := range map[string]string{"/metrics": "200", "/healthz": "200", "/status": "403", "/fabric": "403"} {
		wantIn(t, get(client, "http://"+d.address+path)[:3], want)
	}
	wantIn(t, d.get("/status"), "200 OK")
}

type proxied struct{}

func (proxied) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("X-Forwarded-For", "192.0.2.2")
	return (&http.Transport{DisableKeepAlives: true}).RoundTrip(r)
}

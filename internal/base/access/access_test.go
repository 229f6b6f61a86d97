package access

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"
)

func TestWhoSeesWhat(t *testing.T) {
	webConfig := filepath.Join(t.TempDir(), "web.yml")
	if err := os.WriteFile(webConfig, []byte("basic_auth_users: {admin: hash}"), 0o600); err != nil {
		t.Fatal(err)
	}
	const other = "192.0.2.2:5000"
	password := func(r *http.Request) { r.SetBasicAuth("admin", "secret") }
	for name, c := range map[string]struct {
		client, webConfig string
		change            func(*http.Request)
		seesAll           bool
	}{
		"loopback":                      {client: "127.0.0.1:5000", seesAll: true},
		"loopback of IPv6":              {client: "[::1]:5000", seesAll: true},
		"the host's own address":        {client: "192.0.2.1:5000", seesAll: true},
		"another host":                  {client: other},
		"a password that is checked":    {client: other, webConfig: webConfig, change: password, seesAll: true},
		"a password that nobody checks": {client: other, webConfig: os.DevNull, change: password},
		"TLS alone":                     {client: other, change: func(r *http.Request) { r.TLS = &tls.ConnectionState{} }},
		"a verified certificate": {client: other, seesAll: true, change: func(r *http.Request) {
			r.TLS = &tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{{}}}
		}},
		"a proxy on this host": {client: "127.0.0.1:5000", change: func(r *http.Request) {
			r.Header.Set("X-Forwarded-For", "192.0.2.2")
		}},
	} {
		server := &net.TCPAddr{IP: net.ParseIP("192.0.2.1"), Port: 19315}
		ctx := context.WithValue(UnderWebConfig(c.webConfig), http.LocalAddrContextKey, server)
		for path, public := range map[string]bool{
			"/metrics": true, "/healthz": true, "/status": false, "/fabric": false, "/metrics/../status": false,
		} {
			request, answer := httptest.NewRequestWithContext(ctx, http.MethodGet, path, nil), httptest.NewRecorder()
			request.RemoteAddr = c.client
			if c.change != nil {
				c.change(request)
			}
			Restrict(http.NotFoundHandler()).ServeHTTP(answer, request)
			if passed := answer.Code != http.StatusForbidden; passed != (public || c.seesAll) {
				t.Errorf("%s, %s: got %d", name, path, answer.Code)
			}
		}
	}
}

// The test judges whichever user runs it.
func TestOfThisHostsUsersOnlyRootIsTrusted(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, IsTrusted(r))
	}))
	defer server.Close()
	response, err := server.Client().Get(server.URL)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	if got, _ := io.ReadAll(response.Body); string(got) != fmt.Sprint(os.Geteuid() == 0) {
		t.Errorf("user %d: got %s", os.Geteuid(), got)
	}
}

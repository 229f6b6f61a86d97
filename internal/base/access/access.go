// Package access decides which pages and data an HTTP client of the agent may see. The agent listens on the network on
// every host of a cluster, so anyone there can send it requests, including the cluster's tenants.
package access

import (
	"context"
	"net"
	"net/http"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"go.yaml.in/yaml/v2"
)

// Restrict wraps a handler so that a client on another host, or behind a proxy, gets only /metrics and /healthz unless
// it has authenticated. Its other requests get 403 Forbidden.
func Restrict(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		isPublic := r.URL.Path == "/metrics" || r.URL.Path == "/healthz"
		if isPublic || isFromThisHost(r) || IsAuthenticated(r) {
			next.ServeHTTP(w, r)
			return
		}
		http.Error(w, "ipoib-agent serves other hosts only /metrics and /healthz. For /status and /fabric, "+
			"ask on this host, or set up a password or a client certificate in metrics.web_config_file",
			http.StatusForbidden)
	})
}

// IsTrusted reports whether an HTTP client may see the data that the SA gives only to requests with its secret key. The
// client must have authenticated, or be root on this host.
func IsTrusted(r *http.Request) bool {
	return IsAuthenticated(r) || isFromThisHost(r) && isRoot(r)
}

type webConfigKey struct{}

// UnderWebConfig returns the base context for an HTTP server. The context carries the path of the web configuration
// file of Prometheus's exporter toolkit, in which IsAuthenticated looks up users. The path may be empty.
func UnderWebConfig(path string) context.Context {
	return context.WithValue(context.Background(), webConfigKey{}, path)
}

// IsAuthenticated reports whether an HTTP client has given a verified certificate or a valid password. Prometheus's
// exporter toolkit has already refused a wrong password, but only if its web configuration file lists users, so this
// function checks that the user is listed. Like the toolkit, it reads that file for each request.
func IsAuthenticated(r *http.Request) bool {
	if r.TLS != nil && len(r.TLS.VerifiedChains) > 0 {
		return true
	}
	path, _ := r.Context().Value(webConfigKey{}).(string)
	user, _, hasPassword := r.BasicAuth()
	if path == "" || !hasPassword {
		return false
	}
	var settings struct {
		Users map[string]string `yaml:"basic_auth_users"`
	}
	content, err := os.ReadFile(path)
	return err == nil && yaml.Unmarshal(content, &settings) == nil && settings.Users[user] != ""
}

// isFromThisHost reports whether an HTTP client runs on this host. It returns false for a request with a proxy's
// header, such as X-Forwarded-For, even from a local proxy, since the proxy's own client may be anywhere.
func isFromThisHost(r *http.Request) bool {
	for _, header := range []string{"Forwarded", "X-Forwarded-For", "X-Real-Ip", "Via"} {
		if r.Header.Get(header) != "" {
			return false
		}
	}
	switch server := r.Context().Value(http.LocalAddrContextKey).(type) {
	case nil, *net.UnixAddr: // the request has not come over a network
		return true
	case *net.TCPAddr:
		client, err := netip.ParseAddrPort(r.RemoteAddr)
		return err == nil && (client.Addr().IsLoopback() || server.IP.Equal(client.Addr().AsSlice()))
	}
	return false
}

// isRoot reports whether root owns the client's socket of a TCP connection within this host. It asks the kernel, and
// returns false if it cannot tell or if the connection is not TCP.
func isRoot(r *http.Request) bool {
	server, isTCP := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	address, err := netip.ParseAddrPort(r.RemoteAddr)
	if !isTCP || err != nil {
		return false
	}
	client := net.TCPAddrFromAddrPort(address)
	socket, err := netlink.SocketGet(client, server)
	if err != nil {
		return false
	}
	// The kernel's socket lookup matches on the ports alone, so the addresses are compared here. It also reports user
	// 0 for a socket that is closing, so the connection must be established.
	isClient := socket.ID.Source.Equal(client.IP) && int(socket.ID.SourcePort) == client.Port &&
		socket.ID.Destination.Equal(server.IP) && int(socket.ID.DestinationPort) == server.Port
	return isClient && socket.State == netlink.TCP_ESTABLISHED && socket.UID == 0
}

// Package ui serves the page of `gpugate ui`.
package ui

import (
	"bytes"
	"context"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/cmd/gpugate/internal/status"
)

//go:embed page
var files embed.FS

// requestTimeout keeps a cluster that does not answer from holding up the page.
const requestTimeout = 30 * time.Second

// Cluster is what the page shows.
type Cluster interface {
	Overview(ctx context.Context, now time.Time) (*status.Overview, error)
	History(ctx context.Context, now time.Time) ([]status.Day, error)
	Story(ctx context.Context, ticket client.ObjectKey) (*status.Story, error)
}

// Listen refuses any address but a loopback one, since the page has its viewer's rights and asks for no password.
func Listen(ctx context.Context, address string) (net.Listener, error) {
	host, port, err := net.SplitHostPort(address)
	if err != nil || !isLoopback(host) {
		return nil, fmt.Errorf("%q is no loopback address with a port, such as 127.0.0.1:8377; to see the page from another machine, forward the port with ssh -L", address)
	}
	if strings.EqualFold(host, "localhost") {
		host = "127.0.0.1"
	}
	return new(net.ListenConfig).Listen(ctx, "tcp", net.JoinHostPort(host, port))
}

func isLoopback(host string) bool {
	address, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && address.IsLoopback()
}

// Serve serves the page until the context ends.
func Serve(ctx context.Context, listener net.Listener, cluster Cluster) error {
	server := &http.Server{Handler: Handler(cluster), ReadHeaderTimeout: requestTimeout}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

// Handler serves the page and its data.
func Handler(cluster Cluster) http.Handler {
	page, _ := fs.Sub(files, "page") // The name is valid.
	var reading sync.Mutex
	mux := http.NewServeMux()
	mux.Handle("GET /", http.FileServerFS(page))
	mux.Handle("GET /api/overview", serveJSON(func(ctx context.Context, _ url.Values) (any, error) {
		reading.Lock()
		defer reading.Unlock()
		return cluster.Overview(ctx, time.Now())
	}))
	mux.Handle("GET /api/history", serveJSON(func(ctx context.Context, _ url.Values) (any, error) { return cluster.History(ctx, time.Now()) }))
	mux.Handle("GET /api/story", serveJSON(func(ctx context.Context, query url.Values) (any, error) {
		key := client.ObjectKey{Namespace: query.Get("namespace"), Name: query.Get("ticket")}
		if key.Namespace == "" || key.Name == "" {
			return nil, apierrors.NewBadRequest("pass namespace and ticket")
		}
		return cluster.Story(ctx, key)
	}))
	return guard(mux)
}

// guard keeps other sites from reading the page, as one could by pointing its own name at loopback.
func guard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		// The browser itself then refuses to turn text into markup, or to load anything from elsewhere.
		header.Set("Content-Security-Policy", "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "+
			"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'")
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Cache-Control", "no-store")
		switch origin := r.Header.Get("Origin"); {
		case !isLoopback((&url.URL{Host: r.Host}).Hostname()):
			http.Error(w, "this page is served only under localhost or a loopback address", http.StatusForbidden)
		case origin != "" && origin != "http://"+r.Host:
			http.Error(w, "this page is not served to other origins", http.StatusForbidden)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// serveJSON sends no body if the page says that it has the same already.
func serveJSON(read func(context.Context, url.Values) (any, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
		defer cancel()
		value, err := read(ctx, r.URL.Query())
		var body []byte
		if err == nil {
			body, err = json.Marshal(value)
		}
		if err != nil {
			code := http.StatusBadGateway
			if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && refusal.Status().Code >= http.StatusBadRequest {
				code = int(refusal.Status().Code)
			}
			http.Error(w, err.Error(), code)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha256.Sum256(body)))
		http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(body))
	}
}

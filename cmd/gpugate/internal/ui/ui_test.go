package ui

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpugate/gpugate/cmd/gpugate/internal/status"
)

// shownCluster shows what a test stores in it. Package e2e has the page's data come from a real one.
type shownCluster struct {
	overview atomic.Pointer[status.Overview]
	story    status.Story
}

func (c *shownCluster) Overview(context.Context, time.Time) (*status.Overview, error) {
	return c.overview.Load(), nil
}

func (*shownCluster) History(context.Context, time.Time) ([]status.Day, error) {
	return []status.Day{{Date: "2026-01-02", Uses: []status.HoursUse{{State: "Used", Queue: "research", GPUHours: 30}, {State: "Idle", GPUHours: 18}}}}, nil
}

func (c *shownCluster) Story(context.Context, client.ObjectKey) (*status.Story, error) {
	return &c.story, nil
}

func TestListensOnLoopbackOnly(t *testing.T) {
	for address, allowed := range map[string]bool{"127.0.0.1:0": true, "localhost:0": true, ":0": false, "0.0.0.0:0": false, "[::]:0": false, "8377": false} {
		listener, err := Listen(t.Context(), address)
		if err == nil {
			listener.Close()
		}
		if (err == nil) != allowed || err != nil && !strings.Contains(err.Error(), "no loopback address") {
			t.Errorf("%s: %v", address, err)
		}
	}
}

func TestAnswersOnlyItsOwnPage(t *testing.T) {
	handler := Handler(&shownCluster{})
	for _, test := range []struct {
		method, host, origin string
		want                 int
	}{
		{"GET", "127.0.0.1:8377", "", http.StatusOK},
		{"GET", "[::1]:8377", "http://[::1]:8377", http.StatusOK},
		{"GET", "localhost:9000", "http://localhost:9000", http.StatusOK},
		{"GET", "example.com:8377", "", http.StatusForbidden},
		{"GET", "localhost.example.com", "", http.StatusForbidden},
		{"GET", "127.0.0.1:8377", "http://example.com", http.StatusForbidden},
		{"GET", "127.0.0.1:8377", "http://127.0.0.1:9000", http.StatusForbidden},
		{"GET", "127.0.0.1:8377", "null", http.StatusForbidden},
		{"POST", "127.0.0.1:8377", "", http.StatusMethodNotAllowed},
	} {
		for _, path := range []string{"/", "/main.js", "/api/overview", "/api/history", "/api/story?namespace=a&ticket=b"} {
			request, response := httptest.NewRequest(test.method, path, nil), httptest.NewRecorder()
			request.Host = test.host
			request.Header.Set("Origin", test.origin)
			handler.ServeHTTP(response, request)
			if response.Code != test.want {
				t.Errorf("%+v of %s: got %d", test, path, response.Code)
			}
		}
	}
}

func TestSendsNothingWhenNothingChanged(t *testing.T) {
	cluster := &shownCluster{}
	var etag string
	get := func() string {
		request, response := httptest.NewRequest(http.MethodGet, "http://localhost/api/overview", nil), httptest.NewRecorder()
		request.Header.Set("If-None-Match", etag)
		Handler(cluster).ServeHTTP(response, request)
		etag = response.Header().Get("ETag")
		body, _ := io.ReadAll(response.Body)
		return string(body)
	}
	first, second := get(), get()
	cluster.overview.Store(&status.Overview{Unreachable: "refused"})
	if third := get(); first == "" || second != "" || !strings.Contains(third, "refused") {
		t.Errorf("got %q, %q and %q", first, second, third)
	}
}

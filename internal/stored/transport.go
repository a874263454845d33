package stored

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gpugate/gpugate/api/v1alpha1"
)

var (
	ownResource = regexp.MustCompile(`/apis/` + regexp.QuoteMeta(v1alpha1.GroupVersion.String()) + `/(?:namespaces/[^/]+/)?([a-z]+)`)
	newObject   = map[string]func() metav1.Object{
		"gpupools":       func() metav1.Object { return &v1alpha1.GPUPool{} },
		"queues":         func() metav1.Object { return &v1alpha1.Queue{} },
		"readinessrules": func() metav1.Object { return &v1alpha1.ReadinessRule{} },
		"tickets":        func() metav1.Object { return &v1alpha1.Ticket{} },
		"workerclusters": func() metav1.Object { return &v1alpha1.WorkerCluster{} },
	}
)

// Transport salvages gpugate's objects in an API server's answers. It sits below the
// clients and caches, since each of them gives up a whole list or watch for one item.
// Pass it to rest.Config.Wrap.
func Transport(next http.RoundTripper) http.RoundTripper {
	if _, wrapped := next.(transport); wrapped {
		return next
	}
	return transport{next}
}

type transport struct{ next http.RoundTripper }

func (t transport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t transport) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := t.next.RoundTrip(request)
	match := ownResource.FindStringSubmatch(request.URL.Path)
	if err != nil || match == nil || newObject[match[1]] == nil || response.StatusCode != http.StatusOK ||
		!strings.HasPrefix(response.Header.Get("Content-Type"), runtime.ContentTypeJSON) {
		return response, err
	}
	// Tickets are written often, and only by the controller, so what was just written is sound.
	trustWrites := match[1] == "tickets"
	if trustWrites && request.Method != http.MethodGet {
		return response, nil
	}
	response.ContentLength = -1
	response.Body = &body{Closer: response.Body, values: json.NewDecoder(response.Body), newObject: newObject[match[1]], trustWrites: trustWrites}
	return response, nil
}

// body is an object, a list, or the events of a watch.
type body struct {
	io.Closer
	values      *json.Decoder
	newObject   func() metav1.Object
	trustWrites bool
	pending     bytes.Reader
}

func (b *body) Read(p []byte) (int, error) {
	if b.pending.Len() == 0 {
		var value json.RawMessage
		if err := b.values.Decode(&value); err != nil {
			return 0, err
		}
		b.pending.Reset(append(b.salvageValue(value), '\n'))
	}
	return b.pending.Read(p)
}

func (b *body) salvageValue(value []byte) []byte {
	if b.trustWrites && bytes.HasPrefix(value, []byte(`{"type":"MODIFIED"`)) {
		return value
	}
	var fields map[string]json.RawMessage
	if json.Unmarshal(value, &fields) != nil {
		return value
	}
	var items []json.RawMessage
	var changed bool
	switch {
	case fields["object"] != nil:
		fields["object"], changed = b.salvage(fields["object"])
	case json.Unmarshal(fields["items"], &items) == nil:
		for i, item := range items {
			if salvaged, ok := b.salvage(item); ok {
				items[i] = salvaged
				changed = true
			}
		}
		if changed {
			fields["items"], _ = json.Marshal(items) // they came from JSON
		}
	default:
		value, _ = b.salvage(value)
	}
	if changed {
		value, _ = json.Marshal(fields)
	}
	return value
}

// salvage leaves alone a sound object, and what is none of ours, such as a Status.
func (b *body) salvage(data []byte) (salvaged []byte, changed bool) {
	object := b.newObject()
	if Decode(data, object) != nil || Fault(object) == "" || object.GetName() == "" {
		return data, false
	}
	salvaged, _ = json.Marshal(object) // API types always encode
	return salvaged, true
}

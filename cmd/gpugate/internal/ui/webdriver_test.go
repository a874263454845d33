package ui

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpugate/gpugate/internal/process"
)

// Keys as WebDriver spells them.
const (
	tab    = "\uE004"
	enter  = "\uE007"
	escape = "\uE00C"
)

// browser is headless Chromium, driven through chromedriver.
type browser struct {
	t       *testing.T
	session string
}

func startBrowser(t *testing.T) *browser {
	if os.Getenv("GPUGATE_TEST_BROWSER") == "" {
		t.Skip("run make test-ui")
	}
	driver, err := process.Start(exec.Command("chromedriver", "--port=0"), filepath.Join(t.TempDir(), "log"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(driver.Kill)
	b := &browser{t: t}
	b.until("chromedriver has started", func() (string, bool) {
		port := regexp.MustCompile(`successfully on port (\d+)`).FindStringSubmatch(driver.Log())
		if port != nil {
			b.session = "http://127.0.0.1:" + port[1] + "/session"
		}
		return driver.Log(), port != nil
	})
	args := []string{"--headless", "--disable-gpu", "--disable-quic", "--disable-component-update", "--window-size=1400,900"}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox")
	}
	type object = map[string]any
	created := b.call(http.MethodPost, "", object{"capabilities": object{"alwaysMatch": object{
		"goog:chromeOptions": object{"args": args}, "goog:loggingPrefs": object{"browser": "SEVERE"},
	}}})
	b.session += fmt.Sprint("/", created.(object)["sessionId"])
	t.Cleanup(func() { b.call(http.MethodDelete, "", object{}) })
	return b
}

func (b *browser) call(method, path string, parameters any) any {
	b.t.Helper()
	body, _ := json.Marshal(parameters)
	request, _ := http.NewRequestWithContext(context.WithoutCancel(b.t.Context()), method, b.session+path, bytes.NewReader(body))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		b.t.Fatal(err)
	}
	defer response.Body.Close()
	var answer struct{ Value any }
	if err := json.NewDecoder(response.Body).Decode(&answer); err != nil || response.StatusCode != http.StatusOK {
		b.t.Fatalf("%s %s: %v, %v", method, path, answer.Value, err)
	}
	return answer.Value
}

func (b *browser) open(url string) { b.call(http.MethodPost, "/url", map[string]any{"url": url}) }

func (b *browser) evaluate(expression string) string {
	b.t.Helper()
	return fmt.Sprint(b.call(http.MethodPost, "/execute/sync", map[string]any{"script": "return " + expression, "args": []any{}}))
}

func (b *browser) press(keys string) {
	var actions []map[string]string
	for _, key := range keys {
		actions = append(actions, map[string]string{"type": "keyDown", "value": string(key)}, map[string]string{"type": "keyUp", "value": string(key)})
	}
	b.call(http.MethodPost, "/actions", map[string]any{"actions": []any{map[string]any{"type": "key", "id": "keyboard", "actions": actions}}})
}

func (b *browser) focused() string { return b.evaluate("document.activeElement.textContent") }

// tabTo presses Tab until the focus is on an element with the text.
func (b *browser) tabTo(text string) {
	b.t.Helper()
	for range 50 {
		b.press(tab)
		if strings.Contains(b.focused(), text) && b.evaluate("document.activeElement.tagName") != "BODY" {
			return
		}
	}
	b.t.Fatalf("Tab does not reach %q", text)
}

// shows waits until the visible text of an element has all the texts.
func (b *browser) shows(id string, texts ...string) {
	b.t.Helper()
	for _, text := range texts {
		b.until(fmt.Sprintf("#%s shows %q", id, text), func() (string, bool) {
			got := strings.Join(strings.Fields(b.evaluate("document.getElementById('"+id+"').innerText")), " ")
			return got, strings.Contains(got, text)
		})
	}
}

func (b *browser) until(what string, check func() (got string, ok bool)) {
	b.t.Helper()
	var got string
	if wait.PollUntilContextTimeout(b.t.Context(), 100*time.Millisecond, time.Minute, true, func(context.Context) (ok bool, _ error) {
		got, ok = check()
		return ok, nil
	}) != nil {
		b.t.Fatalf("waiting until %s, got: %.2000s", what, got)
	}
}

// errors returns what the page has logged, such as exceptions and what its security policy blocked.
func (b *browser) errors() []any {
	return b.call(http.MethodPost, "/se/log", map[string]string{"type": "browser"}).([]any)
}

// Package serviceproxy stands in for kube-proxy, on the way from a pod to the API server.
package serviceproxy

import (
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
)

// Serve forwards the listener's connections to target until it is closed. One that arrives within
// startsAfter gets no answer, then or later, like one that was opened before kube-proxy's rules.
func Serve(listener net.Listener, target string, startsAfter time.Duration) {
	began := time.Now()
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		if time.Since(began) < startsAfter {
			go ignore(conn)
		} else {
			go forward(conn, target)
		}
	}
}

// ForKubeconfig serves on loopback for the cluster in the file source, and writes a kubeconfig
// that goes through it to path.
func ForKubeconfig(source, path string, startsAfter time.Duration) (io.Closer, error) {
	config, err := clientcmd.LoadFromFile(source)
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	cluster := config.Clusters[config.Contexts[config.CurrentContext].Cluster]
	go Serve(listener, strings.TrimPrefix(cluster.Server, "https://"), startsAfter)
	cluster.Server = "https://" + listener.Addr().String()
	if err := clientcmd.WriteToFile(*config, path); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

func ignore(conn net.Conn) {
	defer conn.Close()
	_, _ = io.Copy(io.Discard, conn)
}

func forward(conn net.Conn, target string) {
	defer conn.Close()
	upstream, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	go func() {
		defer upstream.Close()
		_, _ = io.Copy(upstream, conn)
	}()
	_, _ = io.Copy(conn, upstream)
}

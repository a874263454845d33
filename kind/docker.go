package kind

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"sigs.k8s.io/kind/pkg/cluster/nodes"
	"sigs.k8s.io/kind/pkg/cluster/nodeutils"
)

// docker runs the client and returns what it printed.
func docker(ctx context.Context, args ...string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, "docker", args...)
	cmd.Stderr = &stderr
	cmd.WaitDelay = time.Second
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("docker %s: %w %s", args[0], err, bytes.TrimSpace(stderr.Bytes()))
	}
	return strings.TrimSpace(string(out)), nil
}

func checkEngine(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if _, err := docker(ctx, "version", "--format={{.Server.Version}}"); err != nil {
		return fmt.Errorf("kind needs a running Docker engine; `make demo` tells the same story without one\n%w", err)
	}
	return nil
}

func (c Cluster) buildImage(ctx context.Context) error {
	source, err := filepath.Abs(c.Source)
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "docker", "build", "--target=kind", "--tag="+image, source)
	// The Dockerfile needs BuildKit, which Docker before 23 has without buildx, but turned off.
	cmd.Env = append(os.Environ(), "DOCKER_BUILDKIT=1")
	cmd.Stdout = c.Out
	cmd.Stderr = c.Out
	if err := cmd.Run(); err != nil {
		return fmt.Errorf("building %s: %w", image, err)
	}
	return nil
}

func loadImage(ctx context.Context, targets ...nodes.Node) error {
	dir, err := os.MkdirTemp("", "gpugate-kind-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	path := filepath.Join(dir, "image.tar")
	if _, err := docker(ctx, "save", "--output", path, image); err != nil {
		return err
	}
	for _, node := range targets {
		archive, err := os.Open(path)
		if err != nil {
			return err
		}
		err = nodeutils.LoadImageArchive(node, archive)
		archive.Close()
		if err != nil {
			return fmt.Errorf("loading %s into %s: %w", image, node, err)
		}
	}
	return nil
}

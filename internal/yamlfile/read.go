// Package yamlfile reads files of YAML or JSON with kubectl's libraries, and so
// with kubectl's meaning. It adds a limit on size, the line of each document and
// error, and the refusal of text that kubectl would silently drop.
package yamlfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// MaxSettingsSize is the size of the largest file of configuration or chart values, in bytes.
const MaxSettingsSize = 8 << 20

// ErrTooLarge is wrapped by the error for a file above its limit.
var ErrTooLarge = errors.New("larger than the limit")

// Name returns what messages call the file at path.
func Name(path string) string {
	if path == Stdin {
		return "standard input"
	}
	return path
}

// Read returns the content of the file at path, or of stdin if the path is Stdin.
// It stops after limit bytes, since a device or a pipe may have no end.
func Read(path string, stdin io.Reader, limit int) ([]byte, error) {
	data, err := readAtMost(path, stdin, limit+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", Name(path), err)
	}
	if len(data) > limit {
		return nil, fmt.Errorf("%s: %w of %d MiB", Name(path), ErrTooLarge, limit>>20)
	}
	return data, nil
}

func readAtMost(path string, in io.Reader, size int) ([]byte, error) {
	if path != Stdin {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer file.Close()
		in = file
	}
	return io.ReadAll(io.LimitReader(in, int64(size)))
}

// Excerpt returns the start of a value, for a message.
func Excerpt(value []byte) string {
	const limit = 60
	if len(value) > limit {
		return fmt.Sprintf("%.*s...", limit, value)
	}
	return string(value)
}

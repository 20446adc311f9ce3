package cli

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime/debug"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/capi-scaledown/capi-scaledown/internal/text"
)

// maxFileSize is the most that one file may hold: about 100,000 Pods.
const maxFileSize = 1 << 30

var errTooLarge = errors.New("it is larger than the limit of 1 GiB; leave out Pods, or plan against the cluster")

// readFiles reads YAML or JSON files. The path "-" is standard input.
func readFiles(stdin io.Reader, paths ...string) (files, error) {
	f, total := files{}, int64(0)
	for _, path := range paths {
		in := &io.LimitedReader{R: stdin, N: maxFileSize + 1}
		if err := f.readPath(in, path); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		total += maxFileSize + 1 - in.N
	}
	if total > 64<<20 {
		// Left alone, the heap grows to twice what a plan has in use. The limit is soft: it only makes collections more frequent.
		debug.SetMemoryLimit(min(4*total, debug.SetMemoryLimit(-1)))
	}
	return f, nil
}

// readPath points in at the file, unless the path is "-", and reads it.
func (f files) readPath(in *io.LimitedReader, path string) error {
	if path == "-" {
		return f.read(in)
	}
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileSize {
		return errTooLarge
	}
	file, err := os.Open(path)
	if err != nil {
		return errors.Unwrap(err)
	}
	defer file.Close() //nolint:errcheck // It was only read.
	in.R = file
	return f.read(in)
}

func (f files) read(limited *io.LimitedReader) error {
	decoded := transform.NewReader(limited, unicode.BOMOverride(unicode.UTF8.NewDecoder()))
	s := &stream{Reader: bufio.NewReaderSize(&lineEnds{Reader: decoded}, 64<<10)}
	for n := 1; ; n++ {
		next, err := s.nextDocument()
		switch d := (&document{files: f}); {
		case err != nil:
		case jsonStart.Match(next):
			err = d.readJSON(s)
		default:
			err = d.readYAML(s)
		}
		switch {
		case limited.N == 0:
			return errTooLarge
		case len(next) == 0 && errors.Is(err, io.EOF):
			return nil
		case errors.Is(err, io.ErrUnexpectedEOF):
			return fmt.Errorf("document %d: it is cut short; save it again", n)
		case err != nil:
			return fmt.Errorf("document %d: %s", n, text.Clip(err.Error(), 300))
		}
	}
}

var (
	jsonStart = regexp.MustCompile(`^\{\s*"`)
	// filler is what may stand between documents. A byte-order mark gets there when files are joined.
	filler = regexp.MustCompile(`^(\s+|\x{FEFF}|(---|\.\.\.)(\s|$))`)
)

// stream is a file that is being read.
type stream struct {
	*bufio.Reader
	// lines is how many have been read.
	lines int
}

// nextDocument skips to the next document, and returns its first bytes without taking them.
func (s *stream) nextDocument() ([]byte, error) {
	for {
		next, err := s.Peek(256)
		if len(next) == 0 {
			return nil, err
		}
		skip := filler.Find(next)
		if start := bytes.LastIndexByte(skip, '\n') + 1; len(bytes.TrimSpace(skip)) == 0 && len(skip) < len(next) && !bytes.ContainsAny(next[len(skip):][:1], "{#") {
			skip = skip[:start] // Indentation belongs to the document.
		}
		switch {
		case len(skip) > 0:
			s.take(skip)
		case next[0] == '#' || next[0] == '%':
			if _, err := s.appendLine(nil); err != nil {
				return nil, err
			}
		default:
			return next, nil
		}
	}
}

// take moves past bytes that Peek has returned.
func (s *stream) take(peeked []byte) {
	s.lines += bytes.Count(peeked, []byte("\n"))
	_, _ = s.Discard(len(peeked)) // They are in the buffer.
}

// Read stops after each closing brace, so that a JSON decoder takes nothing of the next document.
func (s *stream) Read(into []byte) (int, error) {
	next, err := s.Peek(min(max(s.Buffered(), 1), len(into)))
	next = next[:cmp.Or(bytes.IndexByte(next, '}')+1, len(next))]
	n := copy(into, next)
	s.take(next)
	return n, err
}

// appendLine reads a line onto the end of to.
func (s *stream) appendLine(to []byte) ([]byte, error) {
	for s.lines++; len(to) <= maxPiece; {
		part, err := s.ReadSlice('\n')
		if to = append(to, part...); errors.Is(err, io.EOF) {
			return to, nil
		} else if !errors.Is(err, bufio.ErrBufferFull) {
			return to, err
		}
	}
	return nil, errPieceTooLarge
}

// lineEnds turns CRLF and a lone CR into LF.
type lineEnds struct {
	io.Reader
	afterCR bool
}

func (r *lineEnds) Read(into []byte) (int, error) {
	n, err := r.Reader.Read(into)
	kept := into[:0]
	for _, b := range into[:n] {
		switch {
		case b == '\r':
			kept = append(kept, '\n')
		case b != '\n' || !r.afterCR:
			kept = append(kept, b)
		}
		r.afterCR = b == '\r'
	}
	return len(kept), err
}

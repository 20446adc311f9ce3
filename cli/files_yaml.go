package cli

import (
	"bytes"
	"cmp"
	"errors"
	"io"
	"regexp"

	parser "go.yaml.in/yaml/v2"
	"sigs.k8s.io/yaml"
)

// The YAML parser needs some 30 times the memory of its input, so a long List is given to it in batches of items.
const (
	batchSize = 1 << 20
	// maxPiece bounds what cannot be split. The API server stores no object of this size.
	maxPiece = 16 << 20
)

var errPieceTooLarge = errors.New("it has more than the limit of 16 MiB in one piece; save it with kubectl get -o yaml or -o json")

var (
	topKey      = regexp.MustCompile(`^"?\w+"?:`)
	itemsKey    = regexp.MustCompile(`^"?items"?:\s*(#.*\s*)?$`)
	itemStart   = regexp.MustCompile(`^ *-\s`)
	documentEnd = regexp.MustCompile(`^((---|\.\.\.)(\s|$)|\x{FEFF})`)
)

// readYAML reads one document. kubectl writes nothing between two outputs, so a document also ends where its first
// key comes again, or where JSON begins.
func (d *document) readYAML(s *stream) error {
	var (
		lines, firstKey []byte
		// dash is how the items of the List begin. In lines, those not yet parsed start at offset batch.
		dash  []byte
		batch int
		// before counts the lines of the file that have been read and are not in lines.
		before = s.lines
	)
	for {
		next, err := s.Peek(64)
		if len(next) == 0 && !errors.Is(err, io.EOF) {
			return err
		}
		var key []byte
		if len(next) > 0 && next[0] != ' ' {
			if key = topKey.Find(next); documentEnd.Match(next) || firstKey != nil && (bytes.Equal(key, firstKey) || jsonStart.Match(next)) {
				next = nil
			}
		}
		switch {
		case len(next) == 0:
			if firstKey == nil && hasSecond(lines) {
				return errors.New("more follows its end; put --- between documents")
			}
			raw, err := toJSON(lines, before)
			if err != nil || string(raw) == "null" {
				return err
			}
			return d.readJSON(bytes.NewReader(raw))
		case key != nil:
			if batch, dash = 0, nil; len(lines) == 0 {
				firstKey = bytes.Clone(key)
			}
		case batch > 0 && dash == nil:
			if found := itemStart.Find(next); found != nil {
				dash = bytes.Clone(found[:len(found)-1])
			}
		case batch > 0 && len(lines)-batch > batchSize && bytes.HasPrefix(next, dash) && itemStart.Match(next):
			size := bytes.Count(lines[batch:], []byte("\n"))
			if err := d.addBatch(lines[batch:], s.lines-size); err != nil {
				return err
			}
			lines, before = lines[:batch], before+size
		}
		end := len(lines)
		if lines, err = s.appendLine(lines); err != nil {
			return err
		}
		if key != nil && itemsKey.Match(lines[end:]) {
			batch = len(lines)
		}
	}
}

func (d *document) addBatch(lines []byte, linesBefore int) error {
	raw, err := toJSON(lines, linesBefore)
	if err != nil {
		return err
	}
	return d.readItems(newDecoder(bytes.NewReader(raw)))
}

// toJSON refuses a key that comes twice, since the second would replace the first.
func toJSON(lines []byte, linesBefore int) ([]byte, error) {
	raw, err := yaml.YAMLToJSONStrict(lines)
	if err != nil {
		// Once more, so that the error counts lines as the file does.
		_, placed := yaml.YAMLToJSONStrict(append(bytes.Repeat([]byte("\n"), linesBefore), lines...))
		return nil, cmp.Or(placed, err)
	}
	return raw, nil
}

// hasSecond reports whether anything follows a document in braces, or an indented one. The conversion would ignore it.
func hasSecond(lines []byte) bool {
	decoder := parser.NewDecoder(bytes.NewReader(lines))
	return decoder.Decode(&struct{}{}) == nil && !errors.Is(decoder.Decode(&struct{}{}), io.EOF)
}

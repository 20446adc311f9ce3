package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	clusterv1 "sigs.k8s.io/cluster-api/api/core/v1beta2"
	"sigs.k8s.io/controller-runtime/pkg/client"
	strictjson "sigs.k8s.io/json"

	"github.com/capi-scaledown/capi-scaledown/internal/observe"
)

// maxObjects bounds the objects of one kind. It is the most Pods that Kubernetes supports in a cluster.
const maxObjects = 150_000

var (
	errNoObject = errors.New("it is not a Kubernetes object; save the output of kubectl get -o yaml")
	errNoKind   = errors.New("it lacks kind or apiVersion; if it was cut short, save it again")
)

func errTooMany(which string) error {
	return fmt.Errorf("there are more than the limit of %d objects %s; leave some out, or plan against the cluster", maxObjects, which)
}

// document is one object or List that is being read. A List's items are stored as they come.
type document struct {
	files files
	// untyped are the items that do not say what they are, as in a PodList. The List says it, perhaps after them.
	untyped [][]byte
}

// header is what every object has.
type header struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        struct {
		Namespace string `json:"namespace"`
		Name      string `json:"name"`
	} `json:"metadata"`
}

// newDecoder leaves a key that comes twice to unmarshal, whose error then names the object.
func newDecoder(in io.Reader) *jsontext.Decoder {
	return jsontext.NewDecoder(in, jsontext.AllowDuplicateNames(true))
}

func (d *document) readJSON(in io.Reader) error {
	decoder, fields := newDecoder(in), map[string]jsontext.Value{}
	if token, err := decoder.ReadToken(); err != nil || token.Kind() != '{' {
		return cmp.Or(err, errNoObject)
	}
	for decoder.PeekKind() != '}' {
		token, err := decoder.ReadToken()
		key, value := token.String(), jsontext.Value("null")
		switch {
		case err != nil:
		case fields[key] != nil:
			err = fmt.Errorf("duplicate field %q", key)
		case key == "items":
			err = d.readItems(decoder)
		default:
			value, err = decoder.ReadValue()
		}
		if fields[key] = value.Clone(); err != nil {
			return err
		}
	}
	raw, err := json.Marshal(fields)
	if err != nil {
		return err
	}
	return d.finish(raw)
}

func (d *document) readItems(decoder *jsontext.Decoder) error {
	if token, err := decoder.ReadToken(); err != nil || token.Kind() == 'n' {
		return err
	} else if token.Kind() != '[' {
		return errors.New("its items are not a list")
	}
	for decoder.PeekKind() != ']' {
		var h header
		item, err := decoder.ReadValue()
		switch {
		case err != nil:
		case unmarshal(item, &h) == nil && h.TypeMeta == metav1.TypeMeta{}:
			if d.untyped = append(d.untyped, item.Clone()); len(d.untyped) > maxObjects {
				err = errTooMany("in one List")
			}
		case strings.HasSuffix(h.Kind, "List"):
			err = (&document{files: d.files}).readJSON(bytes.NewReader(item))
		default:
			err = d.files.add(item)
		}
		if err != nil {
			return err
		}
	}
	_, err := decoder.ReadToken()
	return err
}

// finish takes all of the document but its items.
func (d *document) finish(raw []byte) error {
	var h header
	if err := unmarshal(raw, &h); err != nil {
		return err
	}
	kind, isList := strings.CutSuffix(h.Kind, "List")
	if !isList {
		return d.files.add(raw)
	}
	for _, item := range d.untyped {
		if rest, isObject := bytes.CutPrefix(item, []byte("{")); isObject && len(bytes.TrimSpace(rest)) > 1 {
			if err := d.files.add(fmt.Appendf(nil, `{"apiVersion":%q,"kind":%q,%s`, h.APIVersion, kind, rest)); err != nil {
				return err
			}
		}
	}
	return nil
}

// add checks one object, and stores it.
func (f files) add(raw []byte) error {
	var h header
	if raw[0] != '{' {
		return errNoObject
	}
	if len(raw) > maxPiece {
		return errPieceTooLarge
	}
	if err := unmarshal(raw, &h); err != nil || h.Kind == "" || h.APIVersion == "" {
		return cmp.Or(err, errNoKind)
	}
	kind, key := h.GroupVersionKind(), client.ObjectKey(h.Metadata)
	object, err := decode(raw, kind)
	if err != nil {
		return fmt.Errorf("%s %s: %w", kind.Kind, key.Name, err)
	}
	if f[kind] == nil {
		f[kind] = &shelf{objects: map[client.ObjectKey][]byte{}}
	}
	s := f[kind]
	if stored := s.objects[key]; stored != nil {
		if earlier, err := decode(stored, kind); err != nil || !equality.Semantic.DeepEqual(earlier, object) {
			return fmt.Errorf("%s %s appears twice, with different contents", kind.Kind, key.Name)
		}
		return nil
	}
	if len(s.keys) == maxObjects {
		return errTooMany("of kind " + kind.Kind)
	}
	var compact bytes.Buffer
	err = json.Compact(&compact, raw)
	s.keys, s.objects[key] = append(s.keys, key), bytes.Clone(compact.Bytes())
	return err
}

func decode(raw []byte, kind schema.GroupVersionKind) (runtime.Object, error) {
	object, err := observe.Scheme.New(kind)
	switch {
	case err == nil && kind == policyKind:
		// People write these by hand, and a misspelt field must not be dropped.
		return object, unmarshal(raw, object, strictjson.DisallowUnknownFields)
	case err == nil:
		return object, unmarshal(raw, object)
	case kind.Group == clusterv1.GroupVersion.Group && kind.Version != clusterv1.GroupVersion.Version:
		return nil, fmt.Errorf("it is of %s; save it as %s, as in kubectl get machines.v1beta2.cluster.x-k8s.io", kind.Version, clusterv1.GroupVersion.Version)
	case kind.Group == clusterv1.GroupVersion.Group || kind.Group == policyKind.Group:
		return nil, fmt.Errorf("%s has no such kind", kind.GroupVersion())
	}
	other := &unstructured.Unstructured{} // A provider's object, say.
	return other, unmarshal(raw, &other.Object)
}

// unmarshal refuses a key that comes twice.
func unmarshal(raw []byte, into any, checks ...strictjson.StrictOption) error {
	faults, err := strictjson.UnmarshalStrict(raw, into, append(checks, strictjson.DisallowDuplicateFields)...)
	return cmp.Or(err, errors.Join(faults...))
}

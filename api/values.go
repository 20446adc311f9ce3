package api

import "strings"

// IsTrue reports whether an annotation's value is "true", in any letter case and with any surrounding space.
func IsTrue(value string) bool {
	return strings.EqualFold(strings.TrimSpace(value), "true")
}

// IsFalse is IsTrue's counterpart for "false".
func IsFalse(value string) bool {
	return strings.EqualFold(strings.TrimSpace(value), "false")
}

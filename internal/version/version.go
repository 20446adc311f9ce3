// Package version says which build this is.
package version

import "runtime/debug"

// release is set by the linker in release builds.
var release string

// Get returns the release, or else the module version that the Go toolchain recorded.
func Get() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" {
		return info.Main.Version
	}
	return release
}

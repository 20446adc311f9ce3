// Command dashboards writes the Grafana dashboards into the folder that it is given.
package main

import (
	"encoding/json"
	"log"
	"os"
	"path/filepath"

	"github.com/grafana/grafana-foundation-sdk/go/dashboard"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: dashboards FOLDER")
	}
	for name, builder := range map[string]*dashboard.DashboardBuilder{"fleet.json": fleet(), "machineset.json": machineSet()} {
		if err := write(filepath.Join(os.Args[1], name), builder); err != nil {
			log.Fatal(err)
		}
	}
}

func write(path string, builder *dashboard.DashboardBuilder) error {
	built, err := builder.Build()
	if err != nil {
		return err
	}
	encoded, err := json.MarshalIndent(built, "", "  ")
	if err != nil {
		return err
	}
	return os.WriteFile(path, append(encoded, '\n'), 0o644) //nolint:gosec // It is source.
}

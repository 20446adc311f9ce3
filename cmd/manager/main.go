// Command manager runs the controllers and webhooks of capi-scaledown.
package main

import (
	"os"

	"k8s.io/component-base/cli"

	"github.com/capi-scaledown/capi-scaledown/cmd/manager/app"
)

func main() {
	os.Exit(cli.Run(app.NewCommand()))
}

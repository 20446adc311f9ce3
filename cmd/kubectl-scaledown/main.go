// Command kubectl-scaledown is the kubectl plugin of capi-scaledown.
package main

import (
	"os"

	"github.com/capi-scaledown/capi-scaledown/cmd/kubectl-scaledown/app"
)

func main() {
	os.Exit(app.Run())
}

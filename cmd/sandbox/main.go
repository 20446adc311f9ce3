// Command sandbox runs the demo, the benchmarks, or a cluster to try things on.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/capi-scaledown/capi-scaledown/internal/sandbox/bench"
	"github.com/capi-scaledown/capi-scaledown/internal/sandbox/demo"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	err := newCommand().ExecuteContext(ctx)
	if stop(); err != nil {
		os.Exit(1)
	}
}

func newCommand() *cobra.Command {
	root := &cobra.Command{Use: "sandbox", SilenceUsage: true}
	add := func(name, about string, run func(context.Context) error) *pflag.FlagSet {
		command := &cobra.Command{Use: name, Short: about, Args: cobra.NoArgs, RunE: func(c *cobra.Command, _ []string) error { return run(c.Context()) }}
		root.AddCommand(command)
		return command.Flags()
	}
	add("up", "Run a cluster until Ctrl-C", func(ctx context.Context) error { return demo.Up(ctx, os.Stdout, os.Stderr) })
	add("demo", "Scale the same fleet down with and without the add-on", func(ctx context.Context) error { return demo.Run(ctx, os.Stdout, os.Stderr) })

	b := bench.Options{Out: os.Stdout, Progress: os.Stderr}
	flags := add("bench", "Time scale-downs with and without the add-on", func(ctx context.Context) error { return bench.Run(ctx, b) })
	flags.StringSliceVar(&b.Variants, "variants", []string{bench.Stock, bench.Lifted, bench.Ours}, "What to compare")
	flags.StringSliceVar(&b.Scenarios, "scenarios", []string{"empty", "plain", "budget", "wide"}, "What to time. There are also dense, stages, volumes and rollout.")
	flags.IntVar(&b.Seeds, "seeds", 5, "Number of unevenly loaded fleets")
	return root
}

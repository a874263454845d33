package command

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/gpugate/gpugate/admission/command/internal/explain"
	"github.com/gpugate/gpugate/admission/internal/config"
	"github.com/gpugate/gpugate/admission/internal/objectfile"
	"github.com/gpugate/gpugate/internal/exitcode"
)

// Explain returns `gpugate explain`. It has a --cluster of its own, so the caller
// leaves out kubectl's.
func Explain(cluster genericclioptions.RESTClientGetter) *cobra.Command {
	var question explain.Question
	command := &cobra.Command{
		Use:   "explain (-f JOB [--cluster FILE] | KIND/NAME)",
		Short: "Say whether a job will start, where, and if not why",
		Long: fmt.Sprintf(`Judge a job as the controller would, on the live cluster or on a file. The first line says
whether it will start. The verdict is about nodes alone, whatever the quota and whatever is kept
for other jobs, and sets the exit status:

  Verdict          Exit
  Fits             0     all of its pods fit on ready nodes now
  WaitingForNodes  1     they fit once starting nodes are ready
  NoFit            1     they do not fit
  Invalid          2     the job cannot be judged as it is written

Nothing is changed, unless you pass -f and may not read the whole cluster. Then the controller
judges a suspended copy of the job, which is created in its namespace and deleted again.

An input that cannot be read exits with 2. Files are YAML or JSON, of at most %d MiB.`, objectfile.MaxSize>>20),
		Example: `  # Why does this job wait?
  gpugate explain job/train -n research

  # Would this job fit now?
  gpugate explain -f job.yaml

  # The same, with no access to the cluster.
  gpugate explain -f job.yaml --cluster snapshot.yaml -o json`,
		Args:              cobra.MaximumNArgs(2),
		ValidArgsFunction: completeJobs(cluster),
	}
	flags := command.Flags()
	flags.StringArrayVarP(&question.JobFiles, "filename", "f", nil, "file with the job and what is applied with it, or - for standard input; may be repeated")
	flags.StringArrayVar(&question.ClusterFiles, "cluster", nil, "file to read in place of the live cluster, from gpugate snapshot or kubectl get; may be repeated")
	flags.StringVar(&question.KubernetesVersion, "kubernetes-version", "", "version whose scheduler to follow, such as 1.34; by default the cluster's, or else the newest")
	flags.Var(cliflag.NewMapStringBool(&question.FeatureGates), "feature-gates", "the scheduler's gates that differ from that version's defaults, such as DRADeviceTaints=true")
	format, configFile := addOutputFlag(command, "text", "json"), addConfigFlag(command)

	command.RunE = func(cmd *cobra.Command, args []string) error {
		question.Name, question.Stdin, question.Warnings = strings.Join(args, "/"), cmd.InOrStdin(), cmd.ErrOrStderr()
		if err := prepare(&question, cmd, cluster, *configFile); err != nil {
			return err
		}
		answer, err := question.Answer(cmd.Context())
		if err != nil {
			return err
		}
		if err := printAnswer(cmd.OutOrStdout(), answer, *format); err != nil || answer.ExitCode() == 0 {
			return err
		}
		return exitcode.Error(answer.ExitCode())
	}
	return command
}

func prepare(question *explain.Question, cmd *cobra.Command, cluster genericclioptions.RESTClientGetter, configFile string) error {
	if question.Name == "" && len(question.JobFiles) == 0 {
		return errors.New("name a job, as in `explain job/train`, or pass its file with -f")
	}
	files := slices.Concat(question.JobFiles, question.ClusterFiles)
	if i := slices.Index(files, objectfile.Stdin); i >= 0 && slices.Contains(files[i+1:], objectfile.Stdin) {
		return errors.New("only one of the files can be standard input")
	}
	configuration, err := config.Load(configFile)
	if err != nil {
		return err
	}
	question.Kinds, question.QueueLabels = configuration.Kinds(), configuration.QueueLabels()

	if len(question.ClusterFiles) > 0 {
		// Files give the same answer everywhere, whatever the kubeconfig says.
		question.Namespace = metav1.NamespaceDefault
		if flag := cmd.Flag("namespace"); flag != nil && flag.Value.String() != "" {
			question.Namespace = flag.Value.String()
		}
		return nil
	}
	if question.Live, err = connect(cluster); err != nil {
		return err
	}
	question.Namespace, _, err = cluster.ToRawKubeConfigLoader().Namespace()
	return err
}

func printAnswer(out io.Writer, answer *explain.Answer, format string) error {
	if format == "json" {
		return printJSON(out, answer)
	}
	_, err := io.WriteString(out, answer.Text(time.Now()))
	return err
}

func completeJobs(cluster genericclioptions.RESTClientGetter) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
		namespace, _, err := cluster.ToRawKubeConfigLoader().Namespace()
		if err != nil || len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		live, err := connect(cluster)
		if err != nil {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return live.Names(cmd.Context(), namespace), cobra.ShellCompDirectiveNoFileComp
	}
}

package cli

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/capi-scaledown/capi-scaledown/api"
	"github.com/capi-scaledown/capi-scaledown/api/v1alpha1"
)

// caBundles maps each of our webhooks to the authority that the API server trusts for it.
func (c *cli) caBundles(ctx context.Context) (map[string][]byte, error) {
	optIn := &admissionv1.MutatingWebhookConfiguration{}
	err := c.client.Get(ctx, client.ObjectKey{Name: api.Owner + "-opt-in"}, optIn)
	bundles := map[string][]byte{}
	for _, webhook := range optIn.Webhooks {
		bundles[webhook.Name] = webhook.ClientConfig.CABundle
	}
	for _, name := range []string{"-policies", "-guards"} {
		configuration := &admissionv1.ValidatingWebhookConfiguration{}
		err = errors.Join(err, c.client.Get(ctx, client.ObjectKey{Name: api.Owner + name}, configuration))
		for _, webhook := range configuration.Webhooks {
			bundles[webhook.Name] = webhook.ClientConfig.CABundle
		}
	}
	return bundles, err
}

// checkWebhooks has the API server call the manager, with a dry run that only the manager refuses.
func (c *cli) checkWebhooks(ctx context.Context) (string, error) {
	bundles, err := c.caBundles(ctx)
	if err != nil {
		return "", err
	}
	policies, err := listMetadata(ctx, c.client, admissionv1.SchemeGroupVersion.WithKind("ValidatingAdmissionPolicyBinding"), installed)
	if err != nil || !slices.ContainsFunc(policies, func(p *metav1.PartialObjectMetadata) bool { return p.Name == api.Owner+"-gate" }) {
		return "", cmp.Or(err, errors.New("the admission policies are missing; restart the manager, which applies them"))
	}
	probe := &v1alpha1.DeletePolicy{
		Namespace: c.namespace, GenerateName: "doctor-",
		Spec: v1alpha1.DeletePolicySpec{Order: []v1alpha1.OrderRule{{Criterion: "NoSuchCriterion"}}},
	}
	switch err := c.client.Create(ctx, probe, client.DryRunAll); {
	case err == nil:
		return "", errors.New("the API server did not call the manager about an invalid policy; apply the manifest again")
	case !strings.Contains(err.Error(), "NoSuchCriterion"):
		return "", err
	}
	return fmt.Sprintf("%d registered, and the manager answers", len(bundles)), nil
}

func (c *cli) checkCertificates(ctx context.Context) (string, error) {
	manager, err := c.deployment(ctx, installed)
	if err != nil {
		return "", err
	}
	volumes := manager.Spec.Template.Spec.Volumes
	mounted := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return v.Name == "cert" && v.Secret != nil })
	if mounted < 0 {
		return "", warning{errors.New("the manager's volume cert is no Secret, so its certificate cannot be read")}
	}
	secret := &corev1.Secret{}
	if err := c.client.Get(ctx, client.ObjectKey{Namespace: manager.Namespace, Name: volumes[mounted].Secret.SecretName}, secret); err != nil {
		return "", fmt.Errorf("%w; is cert-manager running?", err)
	}
	chain, err := cert.ParseCertsPEM(secret.Data[corev1.TLSCertKey])
	if err != nil {
		return "", err
	}
	bundles, err := c.caBundles(ctx)
	if err != nil {
		return "", err
	}
	options := x509.VerifyOptions{Intermediates: x509.NewCertPool()}
	options.Intermediates.AppendCertsFromPEM(secret.Data[corev1.TLSCertKey])
	for webhook, bundle := range bundles {
		options.Roots = x509.NewCertPool()
		options.Roots.AppendCertsFromPEM(bundle)
		if _, err := chain[0].Verify(options); err != nil {
			return "", fmt.Errorf("webhook %s does not trust the manager's certificate; is cert-manager's cainjector running? %w", webhook, err)
		}
	}
	expiry := chain[0].NotAfter.UTC().Format(time.DateOnly)
	if time.Until(chain[0].NotAfter) < 7*24*time.Hour {
		return "", warning{fmt.Errorf("the certificate expires on %s, and cert-manager should have renewed it", expiry)}
	}
	return "trusted by all webhooks, valid until " + expiry, nil
}

package controlplane

import (
	"crypto/rand"
	"net"
	"os"
	"path/filepath"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	servingCertFile = "serving.crt"
	servingKeyFile  = "serving.key"
	signingKeyFile  = "service-account.key"
	tokenFile       = "tokens.csv"
)

// serviceIP is the address of the Service "kubernetes", by which pods know the API server.
var serviceIP = net.IPv4(10, 0, 0, 1)

// writeCredentials makes fresh keys and an admin token, and sets Config and Kubeconfig.
func (c *ControlPlane) writeCredentials() error {
	servingCert, servingKey, err := cert.GenerateSelfSignedCertKey("127.0.0.1", []net.IP{serviceIP}, []string{"localhost"})
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	token := rand.Text()
	for name, content := range map[string][]byte{
		servingCertFile: servingCert,
		servingKeyFile:  servingKey,
		signingKeyFile:  signingKey,
		tokenFile:       []byte(token + ",admin,admin,system:masters\n"),
	} {
		if err := os.WriteFile(filepath.Join(c.stateDir, name), content, 0o600); err != nil {
			return err
		}
	}

	const name = "gpugate-sim"
	c.Config = &rest.Config{
		Host:            "https://" + c.address,
		BearerToken:     token,
		TLSClientConfig: rest.TLSClientConfig{CAData: servingCert},
		QPS:             -1,
	}
	c.Kubeconfig = filepath.Join(c.stateDir, "kubeconfig")
	return clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{name: {Server: c.Config.Host, CertificateAuthorityData: servingCert}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{name: {Token: token}},
		Contexts:       map[string]*clientcmdapi.Context{name: {Cluster: name, AuthInfo: name}},
		CurrentContext: name,
	}, c.Kubeconfig)
}

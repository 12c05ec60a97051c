package harness

import "testing"

// ClientOf returns a client that stands in the lab, and uses a kubeconfig as it is.
func (f *Farm) ClientOf(t testing.TB, kubeconfig string) *Client {
	t.Helper()
	client, err := newClient(f.Lab.Network, f.dir, kubeconfig, "")
	Must(t, err)
	t.Cleanup(client.transport.CloseIdleConnections)
	return client
}

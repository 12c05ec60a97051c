package api

const (
	// IngressClassName and IngressController name the built-in ingress, which serves every other class too.
	IngressClassName  = "mcn"
	IngressController = "mcn.io/ingress"
	// AnnotationHTTPSRedirect, set to "true" on an Ingress, sends plain requests for its paths to HTTPS.
	AnnotationHTTPSRedirect = "mcn.io/https-redirect"
	// AnnotationACME marks a Secret that the farm obtained, and renews. Its value is the issuer's directory.
	AnnotationACME = "mcn.io/acme"
)

// ACME is an account with a certificate authority. To name one is to agree to the authority's terms of service.
type ACME struct {
	// Directory is the HTTPS URL of the authority's directory.
	Directory string `json:"directory"`
	// Email is where the authority may write about the account.
	Email string `json:"email,omitempty"`
	// CABundle is the PEM of the roots that the directory's server is trusted by, in place of the host's.
	CABundle string `json:"caBundle,omitempty"`
}

package api

const (
	// IngressClassName is the class of the built-in ingress, which serves every other class too.
	IngressClassName = "mcn"
	// IngressController names the built-in ingress in an IngressClass.
	IngressController = "mcn.io/ingress"
	// AnnotationHTTPSRedirect sends plain requests for an Ingress's paths to HTTPS, when it is "true".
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

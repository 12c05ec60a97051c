package api

// The paths, on the API's port, at which an MCN calls the cloud for an administrator.
const (
	// CloudCheckPath takes a CloudCheck, and answers the cloud's findings. It changes nothing.
	CloudCheckPath = "/farm/cloud/check"
	// DestroyPath takes a DestroyRequest, and answers with one DestroyStep on each line.
	DestroyPath = "/farm/cloud/destroy"
)

// CloudCheck asks whether a cloud would do for the farm.
type CloudCheck struct {
	Cloud Backend `json:"cloud"`
	// Credentials, if any, take the place of the cloud's Secret.
	Credentials map[string]string `json:"credentials,omitempty"`
	// Balancer is true if the backend is to be the farm's balancer too.
	Balancer bool `json:"balancer,omitempty"`
}

// DestroyRequest asks for the removal of all that the farm launched.
type DestroyRequest struct {
	// Confirm is the farm's ID. Without it the answer only says what would be removed.
	Confirm   string `json:"confirm,omitempty"`
	KeepDisks bool   `json:"keepDisks,omitempty"`
}

// DestroyStep is one line of the account of a destruction. The last of a whole account has Done.
type DestroyStep struct {
	Text string `json:"text,omitempty"`
	// Failed marks something that could not be removed.
	Failed bool `json:"failed,omitempty"`
	Done   bool `json:"done,omitempty"`
}

// Package clouds tests the cloud backends as programs, against stand-ins for the providers on a test host's loopback.
// It imports no SDK.
package clouds

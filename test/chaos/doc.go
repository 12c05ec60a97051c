// Package chaos breaks real farms on the local cloud while clients use them, and checks what must hold all the same.
package chaos

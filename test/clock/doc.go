// Package clock shifts the wall clock of the program that imports it, as Linux has no namespace for that clock.
// The shift is the signed little-endian number of seconds in File, and follows changes to it at once.
// It is for test builds of mcnd, and works on amd64.
package clock

// File holds the shift. Without it the clock is left alone.
const File = "/var/lib/clock-shift"

package env

import "strings"

// joiner cuts many strings out of a few large allocations. A pod has eight variables for each Service in its namespace.
// As small allocations they would spread the heap, and what is stored meanwhile would keep it spread.
type joiner struct{ chunk strings.Builder }

// The chunks double in size, from leastChunk to mostChunk.
const leastChunk, mostChunk = 1 << 10, 64 << 10

func (j *joiner) join(parts ...string) string {
	length := 0
	for _, part := range parts {
		length += len(part)
	}
	if length > j.chunk.Cap()-j.chunk.Len() {
		size := max(min(2*j.chunk.Cap(), mostChunk), leastChunk, length)
		j.chunk.Reset()
		j.chunk.Grow(size)
	}
	for _, part := range parts {
		j.chunk.WriteString(part)
	}
	return j.chunk.String()[j.chunk.Len()-length:]
}

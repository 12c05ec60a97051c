package wire

import (
	"net/url"
	"strings"
)

// Flag reads a boolean parameter as Kubernetes does: any value but 0 and false is true.
func Flag(query url.Values, name string) bool {
	value := query.Get(name)
	return query.Has(name) && value != "0" && !strings.EqualFold(value, "false")
}

package proxy

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// frontend is something that clients connect to.
type frontend struct {
	// address is the zero value for every address of the host but loopback.
	address  netip.Addr
	protocol byte
	port     uint16
	// inside is true of a frontend that pods and the host get, in place of the one that all others get.
	inside bool
}

func (f frontend) String() string {
	text := fmt.Sprintf("TCP port %d", f.port)
	if f.protocol == unix.IPPROTO_UDP {
		text = fmt.Sprintf("UDP port %d", f.port)
	}
	if f.address.IsValid() {
		return text + " of " + f.address.String()
	}
	return text
}

// route is where a frontend's connections go. With no targets they are refused.
type route struct {
	targets []netip.AddrPort
	// affinity is how long a client stays with a target, among the routes of one group.
	affinity time.Duration
	group    string
	// sources, unless nil, are the only clients that are let in.
	sources []netip.Prefix
}

func (r *route) equal(other *route) bool {
	if r == nil || other == nil {
		return r == other
	}
	return slices.Equal(r.targets, other.targets) && r.affinity == other.affinity && r.group == other.group &&
		(r.sources == nil) == (other.sources == nil) && slices.Equal(r.sources, other.sources)
}

// rerouting is one frontend's route before and after. Either is nil where there is none.
type rerouting struct {
	frontend
	was, is *route
}

// routing holds each frontend's route, and notices which of them change.
type routing struct {
	routes map[frontend]*route
	// earlier has the route that each frontend had before it was first set, since the changes were last taken.
	earlier map[frontend]*route
}

func newRouting() routing {
	return routing{routes: map[frontend]*route{}, earlier: map[frontend]*route{}}
}

func (t *routing) set(f frontend, r *route) {
	if _, noted := t.earlier[f]; !noted {
		t.earlier[f] = t.routes[f]
	}
	if t.routes[f] = r; r == nil {
		delete(t.routes, f)
	}
}

// grant gives a claim its frontend if that is free, and returns what there is to revoke.
func (t *routing) grant(c claim) []frontend {
	if t.routes[c.frontend] != nil {
		return nil
	}
	t.set(c.frontend, c.route)
	if c.insideRoute == nil {
		return []frontend{c.frontend}
	}
	inside := c.frontend
	inside.inside = true
	t.set(inside, c.insideRoute)
	return []frontend{c.frontend, inside}
}

func (t *routing) revoke(frontends []frontend) {
	for _, f := range frontends {
		t.set(f, nil)
	}
}

// takeChanges returns how the routes differ from the last call.
func (t *routing) takeChanges() (changes []rerouting) {
	for f, was := range t.earlier {
		if is := t.routes[f]; !was.equal(is) {
			changes = append(changes, rerouting{f, was, is})
		}
	}
	t.earlier = map[frontend]*route{}
	return changes
}

// fromNothing returns the changes that fill an empty table.
func (t *routing) fromNothing() (changes []rerouting) {
	for f, r := range t.routes {
		changes = append(changes, rerouting{f, nil, r})
	}
	return changes
}

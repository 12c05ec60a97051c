package proxy

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/google/nftables"

	"github.com/micro-cloud-node/mcn/lb/nft"
)

// scope is a class of frontends: for inside clients or for all, and at one address or at any of the host's.
//
// A connection passes three nftables maps of its scope. The first takes its frontend to a way, and the second takes
// the way to a chain. The chain for a number of targets draws a random index, and the third map takes the frontend
// and that index to a target. So neither the cost of a connection nor that of a change grows with the number of
// Services. The first map could name the chains itself, but the kernel checks every element that names a chain
// whenever one is added.
type scope struct{ inside, anyAddress bool }

// way is the number of a chain that frontends share.
type way uint32

const (
	// wayOwn is for a frontend with affinity or source ranges. A further map takes it to its own chain.
	wayOwn way = iota
	wayRefuse
	wayHold
)

// wayPick is the way of the frontends that have n targets.
func wayPick(n int) way { return wayHold + way(n) }

func (w way) encoded() string { return string(binary.NativeEndian.AppendUint32(nil, uint32(w))) }

func (f frontend) scope() scope { return scope{f.inside, !f.address.IsValid()} }

func (s scope) name() string {
	name := "address"
	if s.anyAddress {
		name = "port"
	}
	if s.inside {
		return "inside-" + name
	}
	return name
}

func (s scope) frontends() string { return s.name() + "-frontends" }
func (s scope) ways() string      { return s.name() + "-ways" }
func (s scope) ownChains() string { return s.name() + "-own-chains" }
func (s scope) targets() string   { return s.name() + "-targets" }

func (s scope) fields() []nft.Field {
	if s.anyAddress {
		return []nft.Field{nft.Protocol, nft.Port}
	}
	return []nft.Field{nft.Destination, nft.Protocol, nft.Port}
}

func (s scope) sets() []nft.Set {
	key := []nftables.SetDatatype{nftables.TypeIPAddr, nftables.TypeInetProto, nftables.TypeInetService}
	if s.anyAddress {
		key = key[1:]
	}
	return []nft.Set{
		{Name: s.frontends(), Key: nft.Concat(key...), Value: nftables.TypeClassID},
		{Name: s.ways(), Key: nftables.TypeClassID, Value: nftables.TypeVerdict},
		{Name: s.ownChains(), Key: nft.Concat(key...), Value: nftables.TypeVerdict},
		{
			Name:  s.targets(),
			Key:   nft.Concat(append(key, nftables.TypeClassID)...),
			Value: nft.Concat(nftables.TypeIPAddr, nftables.TypeInetService),
		},
	}
}

func (s scope) dispatch() nft.Rule {
	lookup := nft.All(nft.DrawFromMap(s.frontends(), s.fields()...), nft.Goto(s.junction().Name))
	if s.anyAddress {
		return nft.All(nft.ToHost(), nft.Not(nft.Within(nft.Destination, loopback)), lookup)
	}
	return lookup
}

// junction is the chain that follows a frontend's way. A packet that arrives during an update may have a way that has
// just gone, so it asks once more. If that fails too it is dropped, and meets the new rules when it is sent again.
func (s scope) junction() nft.Chain {
	follow, own := nft.Dispatch(s.ways(), nft.Drawn), nft.Dispatch(s.ownChains(), s.fields()...)
	return nft.NewChain(s.name()+"-junction", follow, own, nft.All(nft.DrawFromMap(s.frontends(), s.fields()...), follow), nft.Drop())
}

// pick is the chain that sends a connection to one of n targets at random. All frontends with n targets share it.
func (s scope) pick(n int) nft.Chain {
	return nft.Chain{Name: fmt.Sprintf("%s-pick-%d", s.name(), n), Rules: func() []nft.Rule {
		send := nft.SendByMap(s.targets(), append(s.fields(), nft.Drawn)...)
		return []nft.Rule{
			nft.All(nft.Mark(markProxied), nft.Draw(n), send),
			// A packet that arrives during an update may draw the index of a target that has just gone. It gets the first.
			nft.All(nft.Draw(1), send),
			// No target is left, or the table was just replaced. A dropped packet is sent again, and then meets the new rules.
			nft.Drop(),
		}
	}}
}

func appendPort(b []byte, port uint16) []byte {
	return append(binary.BigEndian.AppendUint16(b, port), 0, 0)
}

func (f frontend) key() []byte {
	return appendPort(append(f.address.AsSlice(), f.protocol, 0, 0, 0), f.port)
}

// piece is what one frontend adds to the table.
func piece(f frontend, r *route, podCIDR netip.Prefix) nft.Piece {
	var p nft.Piece
	next, taken := chainRefuse, wayRefuse
	enter := func(c nft.Chain, w way) {
		p.Chains = append(p.Chains, c)
		next, taken = c.Name, w
	}
	switch {
	case r.hold != nil:
		next, taken = chainHold, wayHold
	case len(r.targets) == 0:
	case r.affinity > 0:
		p.Sets = r.affinitySets()
		enter(r.affinityChain(p.Sets), wayOwn)
	default:
		enter(f.scope().pick(len(r.targets)), wayPick(len(r.targets)))
		for i, target := range r.targets {
			p.Elements = append(p.Elements, nft.Element{
				Set: f.scope().targets(), Key: string(binary.NativeEndian.AppendUint32(f.key(), uint32(i))),
				Value: string(appendPort(target.Addr().AsSlice(), target.Port())),
			})
		}
	}
	if r.sources != nil {
		enter(sourcesChain(r.sources, next), wayOwn)
	}
	p.Elements = append(p.Elements, nft.Element{Set: f.scope().frontends(), Key: string(f.key()), Value: taken.encoded()})
	if taken == wayOwn {
		p.Elements = append(p.Elements, nft.Element{Set: f.scope().ownChains(), Key: string(f.key()), Goto: next})
	} else {
		p.Elements = append(p.Elements, nft.Element{Set: f.scope().ways(), Key: taken.encoded(), Goto: next})
	}
	for _, target := range r.targets {
		if podCIDR.Contains(target.Addr()) {
			p.Elements = append(p.Elements, nft.Element{Set: setHairpins, Key: string(slices.Repeat(target.Addr().AsSlice(), 2))})
		}
	}
	return p
}

// affinitySets hold each target's clients. A target keeps its set, and so its clients, as others come and go.
func (r *route) affinitySets() []nft.Set {
	sets := make([]nft.Set, len(r.targets))
	for i, target := range r.targets {
		sets[i] = nft.Set{Name: nft.NameFor("clients", r.group+" "+target.String()), Key: nftables.TypeIPAddr, Learned: true}
	}
	return sets
}

func (r *route) affinityChain(sets []nft.Set) nft.Chain {
	return nft.Chain{Name: nft.NameFor("affinity", fmt.Sprint(r.group, r.affinity, r.targets)), Rules: func() []nft.Rule {
		rules := []nft.Rule{nft.Mark(markProxied)}
		for i, target := range r.targets {
			rules = append(rules,
				nft.All(nft.In(sets[i].Name, nft.Source), nft.Remember(sets[i].Name, r.affinity), nft.SendTo(target)))
		}
		for i, target := range r.targets {
			rules = append(rules,
				nft.All(nft.OneIn(len(r.targets)-i), nft.Remember(sets[i].Name, r.affinity), nft.SendTo(target)))
		}
		// If the set of clients is full, the rules above do not match. Such a client is served without affinity.
		return append(rules, nft.SendTo(r.targets[0]))
	}}
}

func sourcesChain(sources []netip.Prefix, next string) nft.Chain {
	return nft.Chain{Name: nft.NameFor("sources", fmt.Sprint(next, sources)), Rules: func() []nft.Rule {
		var rules []nft.Rule
		for _, source := range sources {
			rules = append(rules, nft.All(nft.Within(nft.Source, source), nft.Goto(next)))
		}
		return append(rules, nft.Drop())
	}}
}

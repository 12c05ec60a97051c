package proxy

import (
	"net/netip"
	"slices"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"

	"github.com/micro-cloud-node/mcn/lb/nft"
	"github.com/micro-cloud-node/mcn/mcn/api"
)

const tableName = "mcn"

// Bits of the connection mark.
const (
	markProxied = 0x2000
	markRefused = 0x1000
)

const (
	setMembers = "members"
	// setHairpins holds the pair (address, address) of each local target. It matches a pod that a Service sent to itself.
	setHairpins = "hairpins"

	chainRefuse = "refuse"
	chainReject = "reject-now"
	chainTunnel = "tunnel"
	chainInside = "from-inside"
	chainAnyone = "from-anyone"
)

var loopback = netip.MustParsePrefix("127.0.0.0/8")

// frame is the part of the table that no object changes.
func frame(c Config) nft.Piece {
	piece := nft.Piece{Sets: []nft.Set{
		{Name: setMembers, Key: nftables.TypeIPAddr},
		{Name: setHairpins, Key: nft.Concat(nftables.TypeIPAddr, nftables.TypeIPAddr)},
	}}
	for _, s := range []scope{{}, {inside: true}, {anyAddress: true}, {inside: true, anyAddress: true}} {
		piece.Sets = append(piece.Sets, s.sets()...)
		piece.Chains = append(piece.Chains, s.junction())
	}
	piece.Chains = slices.Concat(piece.Chains, tunnelChains(c), destinationChains(c), sourceChains(c), filterChains(c))
	return piece
}

// tunnelChains accept VXLAN packets only from members. A pod's packets are masqueraded to
// a member's address and would pass that check, so VXLAN packets from pods are dropped too.
// WireGuard checks its own packets. Neither tunnel's are tracked, and nothing with a pod's address gets in beside them.
func tunnelChains(c Config) []nft.Chain {
	raw := *nftables.ChainPriorityRaw
	return []nft.Chain{
		nft.BaseChain("raw-prerouting", nftables.ChainTypeFilter, nftables.ChainHookPrerouting, raw,
			nft.All(nft.VXLAN(api.VXLANPort, c.VNI), nft.Goto(chainTunnel)),
			nft.All(nft.Not(nft.FromLink(c.LinkPrefix)), nft.Within(nft.Source, c.FarmPodCIDR), nft.Spoofed(), nft.Drop()),
			nft.All(nft.BetweenUDPPorts(api.VXLANPort), nft.Not(nft.FromLink(c.LinkPrefix)), nft.ToHost(), nft.Untrack())),
		nft.BaseChain("raw-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, raw,
			nft.All(nft.VXLAN(api.VXLANPort, c.VNI), nft.Untrack()),
			nft.All(nft.BetweenUDPPorts(api.VXLANPort), nft.Untrack())),
		nft.NewChain(chainTunnel,
			nft.All(nft.FromLink(c.LinkPrefix), nft.Drop()),
			nft.All(nft.Not(nft.In(setMembers, nft.Source)), nft.Drop()),
			nft.Untrack()),
	}
}

// destinationChains redirect a connection from a frontend to a target. As NAT chains, they see only its first packet.
func destinationChains(c Config) []nft.Chain {
	dnat := *nftables.ChainPriorityNATDest
	return []nft.Chain{
		nft.BaseChain("nat-prerouting", nftables.ChainTypeNAT, nftables.ChainHookPrerouting, dnat,
			nft.All(nft.FromLink(c.LinkPrefix), nft.Spoofed(), nft.Drop()),
			nft.All(nft.FromLink(c.LinkPrefix), nft.Goto(chainInside)),
			nft.Goto(chainAnyone)),
		nft.BaseChain("nat-output", nftables.ChainTypeNAT, nftables.ChainHookOutput, dnat, nft.Goto(chainInside)),
		nft.NewChain(chainInside, scope{inside: true}.dispatch(), scope{}.dispatch(),
			scope{inside: true, anyAddress: true}.dispatch(), nft.Goto(chainAnyone)),
		nft.NewChain(chainAnyone, scope{}.dispatch(), scope{anyAddress: true}.dispatch(),
			nft.All(nft.Within(nft.Destination, c.ServiceCIDR), nft.Goto(chainRefuse))),
		// Older kernels cannot reject before routing, so that is left to the filter chains.
		nft.NewChain(chainRefuse, nft.All(nft.Mark(markRefused), nft.Accept())),
	}
}

// sourceChains change a connection's source only where its replies would not otherwise come back through this MCN.
func sourceChains(c Config) []nft.Chain {
	// This is the host's own address in the pod network. Another MCN takes only such sources from the tunnel.
	gateway := c.PodCIDR.Masked().Addr().Next()
	return []nft.Chain{
		nft.BaseChain("nat-postrouting", nftables.ChainTypeNAT, nftables.ChainHookPostrouting, *nftables.ChainPriorityNATSource,
			nft.All(nft.Within(nft.Source, c.FarmPodCIDR), nft.Not(nft.Within(nft.Destination, c.FarmPodCIDR)), nft.Masquerade()),
			nft.All(nft.ToLink(c.LinkPrefix), nft.In(setHairpins, nft.Source, nft.Destination), nft.Masquerade()),
			nft.All(nft.Within(nft.Source, c.PodCIDR), nft.Accept()),
			nft.All(nft.Within(nft.Destination, c.PodCIDR), nft.Accept()),
			nft.All(nft.Within(nft.Destination, c.FarmPodCIDR), nft.SendFrom(gateway)),
			nft.All(nft.Marked(markProxied), nft.Masquerade())),
	}
}

func filterChains(c Config) []nft.Chain {
	// These chains run before other firewalls, which would silently drop a connection that is to be refused.
	early := *nftables.ChainPriorityFilter - 10
	refused := nft.All(nft.Marked(markRefused), nft.State(expr.CtStateBitNEW), nft.Goto(chainReject))
	// Other MCNs test the tunnel by calling the DNS server. The mark takes them through the host's firewall.
	tunnelTest := nft.All(nft.FromLink(c.LinkPrefix), nft.Not(nft.Within(nft.Source, c.PodCIDR)),
		nft.ToTCPPort(api.DNSPort), nft.Mark(markProxied))
	forward := []nft.Rule{
		nft.All(nft.State(expr.CtStateBitESTABLISHED|expr.CtStateBitRELATED), nft.Accept()),
		// NAT skips a packet that conntrack finds invalid. The client would see the pod's own address, and reset the connection.
		nft.All(nft.FromLink(c.LinkPrefix), nft.State(expr.CtStateBitINVALID), nft.Drop()),
		refused,
		nft.All(nft.ToLink(c.LinkPrefix), nft.Not(nft.FromLink(c.LinkPrefix)), nft.Untranslated(), nft.Drop()),
	}
	for _, blocked := range c.BlockedRanges {
		// These verdicts are in the base chain, which alone is never empty while the table is replaced.
		match := nft.All(nft.FromLink(c.LinkPrefix), nft.Within(nft.Destination, blocked))
		forward = append(forward, nft.All(match, nft.Reset()), nft.All(match, nft.Reject()))
	}
	return []nft.Chain{
		nft.BaseChain("filter-input", nftables.ChainTypeFilter, nftables.ChainHookInput, early, refused, tunnelTest),
		nft.BaseChain("filter-output", nftables.ChainTypeFilter, nftables.ChainHookOutput, early, refused),
		nft.BaseChain("filter-forward", nftables.ChainTypeFilter, nftables.ChainHookForward, early, forward...),
		nft.NewChain(chainReject, nft.Reset(), nft.Reject()),
	}
}

func membersPiece(members []netip.Addr) nft.Piece {
	var piece nft.Piece
	for _, address := range members {
		piece.Elements = append(piece.Elements, nft.Element{Set: setMembers, Key: string(address.AsSlice())})
	}
	return piece
}

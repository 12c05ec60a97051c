package nft

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"golang.org/x/sys/unix"
)

// Rule is a list of matches and actions. Each function below makes one, and All joins them.
type Rule []expr.Any

// All joins matches and actions into one rule.
func All(parts ...Rule) Rule { return slices.Concat(parts...) }

// Field loads up to four bytes of a packet into a register.
type Field func(register uint32) expr.Any

func payload(base expr.PayloadBase, offset, size uint32) Field {
	return func(register uint32) expr.Any {
		return &expr.Payload{DestRegister: register, Base: base, Offset: offset, Len: size}
	}
}

// The fields of a packet.
var (
	Source            = payload(expr.PayloadBaseNetworkHeader, 12, 4)
	Destination       = payload(expr.PayloadBaseNetworkHeader, 16, 4)
	Port              = payload(expr.PayloadBaseTransportHeader, 2, 2)
	Protocol    Field = func(register uint32) expr.Any { return &expr.Meta{Key: expr.MetaKeyL4PROTO, Register: register} }
)

// Drawn is the number that Draw or DrawFromMap last gave the packet, of type nftables.TypeClassID.
var Drawn Field = func(register uint32) expr.Any { return &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: register} }

// Draw gives the packet a random number from 0 to n-1, and stores it as the packet's queueing priority.
// Using the number directly in a map's key would work, but the nft program cannot parse its own listing
// of such a rule, so an operator's saved ruleset would not load. The mark is no place for it: it affects routing.
func Draw(n int) Rule { return Rule{random(n), keepDrawn()} }

// DrawFromMap matches if a map has a number for the fields, and gives the packet that number as Draw would.
func DrawFromMap(numbers string, fields ...Field) Rule {
	lookup := &expr.Lookup{SourceRegister: first, SetName: numbers, IsDestRegSet: true, DestRegister: first}
	return append(load(fields...), lookup, keepDrawn())
}

func keepDrawn() expr.Any {
	return &expr.Meta{Key: expr.MetaKeyPRIORITY, Register: first, SourceRegister: true}
}

func random(n int) expr.Any {
	return &expr.Numgen{Register: first, Modulus: uint32(n), Type: unix.NFT_NG_RANDOM}
}

// Concat is the type of a key or value of several fields, each of which takes four bytes.
func Concat(types ...nftables.SetDatatype) nftables.SetDatatype {
	return nftables.MustConcatSetType(types...)
}

const (
	first  = unix.NFT_REG_1    // the same place as NFT_REG32_00
	second = unix.NFT_REG32_01 // the four bytes after it
)

func load(fields ...Field) Rule {
	rule := Rule{fields[0](first)}
	for i, field := range fields[1:] {
		rule = append(rule, field(second+uint32(i)))
	}
	return rule
}

func equal(data []byte) expr.Any { return &expr.Cmp{Op: expr.CmpOpEq, Register: first, Data: data} }

func masked(mask []byte) expr.Any {
	return &expr.Bitwise{
		SourceRegister: first,
		DestRegister:   first,
		Len:            uint32(len(mask)),
		Mask:           mask,
		Xor:            make([]byte, len(mask)),
	}
}

func native(n uint32) []byte { return binary.NativeEndian.AppendUint32(nil, n) }

func anyBit(loader expr.Any, bits uint32) Rule {
	return Not(Rule{loader, masked(native(bits)), equal(native(0))})
}

// Not negates the last comparison or lookup of a match.
func Not(match Rule) Rule {
	switch last := match[len(match)-1].(type) {
	case *expr.Cmp:
		last.Op = expr.CmpOpNeq
	case *expr.Lookup:
		last.Invert = true
	}
	return match
}

// Within matches an address field against a range.
func Within(field Field, prefix netip.Prefix) Rule {
	return Rule{field(first), masked(net.CIDRMask(prefix.Bits(), 32)), equal(prefix.Masked().Addr().AsSlice())}
}

// Between matches a field against a range of values in network order. Both ends are in the range.
func Between(field Field, from, to []byte) Rule {
	if bytes.Equal(from, to) {
		return Rule{field(first), equal(from)}
	}
	return Rule{field(first), &expr.Range{Op: expr.CmpOpEq, Register: first, FromData: from, ToData: to}}
}

// In matches fields against a set.
func In(set string, fields ...Field) Rule {
	return append(load(fields...), &expr.Lookup{SourceRegister: first, SetName: set})
}

// ToTCPPort matches TCP packets for a port.
func ToTCPPort(port uint16) Rule {
	return append(Is(unix.IPPROTO_TCP), Port(first), equal(binary.BigEndian.AppendUint16(nil, port)))
}

// OneIn matches one packet in n, at random.
func OneIn(n int) Rule { return Rule{random(n), equal(native(0))} }

// Is matches a transport protocol.
func Is(protocol byte) Rule { return Rule{Protocol(first), equal([]byte{protocol})} }

// VXLAN matches the outer packets of one VXLAN network.
func VXLAN(port uint16, vni uint32) Rule {
	const vniOffset = 12 // after the UDP header, the flags and three reserved bytes
	return append(Is(unix.IPPROTO_UDP), Port(first), equal(binary.BigEndian.AppendUint16(nil, port)),
		payload(expr.PayloadBaseTransportHeader, vniOffset, 3)(first), equal(binary.BigEndian.AppendUint32(nil, vni)[1:]))
}

// FromLink matches packets that came in on a link whose name has a prefix.
func FromLink(prefix string) Rule {
	return Rule{&expr.Meta{Key: expr.MetaKeyIIFNAME, Register: first}, equal([]byte(prefix))}
}

// ToLink matches packets that go out on a link whose name has a prefix.
func ToLink(prefix string) Rule {
	return Rule{&expr.Meta{Key: expr.MetaKeyOIFNAME, Register: first}, equal([]byte(prefix))}
}

// ToHost matches packets for any address of the host itself.
func ToHost() Rule {
	return Rule{&expr.Fib{Register: first, FlagDADDR: true, ResultADDRTYPE: true}, equal(native(unix.RTN_LOCAL))}
}

// Spoofed matches packets whose source is not reached through the link that they came in on.
func Spoofed() Rule {
	return Rule{&expr.Fib{Register: first, FlagSADDR: true, FlagIIF: true, ResultOIF: true}, equal(native(0))}
}

// State matches a connection in any of the states, such as expr.CtStateBitNEW.
func State(bits uint32) Rule { return anyBit(&expr.Ct{Key: expr.CtKeySTATE, Register: first}, bits) }

// Untranslated matches a connection whose destination no one has changed.
func Untranslated() Rule {
	const destinationNAT = 1 << 5 // IPS_DST_NAT
	return Rule{&expr.Ct{Key: expr.CtKeySTATUS, Register: first}, masked(native(destinationNAT)), equal(native(0))}
}

// SocketMarked matches the packets of a socket that has this mark.
func SocketMarked(mark uint32) Rule {
	return Rule{&expr.Meta{Key: expr.MetaKeyMARK, Register: first}, equal(native(mark))}
}

// Marked matches a connection that Mark gave a bit.
func Marked(bit uint32) Rule { return anyBit(&expr.Ct{Key: expr.CtKeyMARK, Register: first}, bit) }

// Mark sets a bit on the connection, and leaves other programs' bits alone.
func Mark(bit uint32) Rule {
	return Rule{
		&expr.Ct{Key: expr.CtKeyMARK, Register: first},
		&expr.Bitwise{SourceRegister: first, DestRegister: first, Len: 4, Mask: native(^bit), Xor: native(bit)},
		&expr.Ct{Key: expr.CtKeyMARK, Register: first, SourceRegister: true},
	}
}

// Dispatch goes to the chain that a map has for the fields, if it has one.
func Dispatch(verdicts string, fields ...Field) Rule {
	return append(load(fields...), &expr.Lookup{
		SourceRegister: first,
		SetName:        verdicts,
		IsDestRegSet:   true,
		DestRegister:   unix.NFT_REG_VERDICT,
	})
}

// Remember keeps the packet's source in a learned set for a while.
func Remember(set string, timeout time.Duration) Rule {
	return Rule{
		Source(first),
		&expr.Dynset{SrcRegKey: first, SetName: set, Operation: unix.NFT_DYNSET_OP_UPDATE, Timeout: timeout},
	}
}

// SendTo changes the connection's destination.
func SendTo(to netip.AddrPort) Rule {
	return Rule{
		&expr.Immediate{Register: first, Data: to.Addr().AsSlice()},
		&expr.Immediate{Register: unix.NFT_REG_2, Data: binary.BigEndian.AppendUint16(nil, to.Port())},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: first, RegProtoMin: unix.NFT_REG_2},
	}
}

// SendByMap changes the connection's destination to the address and port that a map has for the fields.
func SendByMap(targets string, fields ...Field) Rule {
	return append(load(fields...),
		&expr.Lookup{SourceRegister: first, SetName: targets, IsDestRegSet: true, DestRegister: first},
		&expr.NAT{Type: expr.NATTypeDestNAT, Family: unix.NFPROTO_IPV4, RegAddrMin: first, RegProtoMin: second})
}

// Masquerade gives the connection the host's address. Random ports keep simultaneous connections from colliding.
func Masquerade() Rule { return Rule{&expr.Masq{FullyRandom: true}} }

// Untrack spares a packet connection tracking.
func Untrack() Rule { return Rule{&expr.Notrack{}} }

// Reset refuses a TCP connection.
func Reset() Rule { return append(Is(unix.IPPROTO_TCP), &expr.Reject{Type: unix.NFT_REJECT_TCP_RST}) }

// Reject refuses with ICMP's "port unreachable".
func Reject() Rule {
	const portUnreachable = 3
	return Rule{&expr.Reject{Type: unix.NFT_REJECT_ICMP_UNREACH, Code: portUnreachable}}
}

// Goto continues in another chain, and does not come back.
func Goto(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictGoto, Chain: chain}} }

// Jump runs another chain, and comes back if that reaches no verdict.
func Jump(chain string) Rule { return Rule{&expr.Verdict{Kind: expr.VerdictJump, Chain: chain}} }

// Accept lets the packet pass this table at this hook. Other tables may still drop it.
func Accept() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictAccept}} }

// Drop discards the packet.
func Drop() Rule { return Rule{&expr.Verdict{Kind: expr.VerdictDrop}} }

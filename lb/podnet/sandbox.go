package podnet

import (
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"

	"github.com/micro-cloud-node/mcn/mcn/api/lookup"
	"github.com/micro-cloud-node/mcn/mcn/sys/wait"
)

const (
	podLink = "eth0"
	// linkTimeout is well over the second for which the kernel may put off a link's change of state.
	linkTimeout = 10 * time.Second
)

// vethName names the host's end of a pod's link after the pod's address.
// The kernel refuses a second link of the same name, so no two pods can get one address.
func vethName(ip netip.Addr) string { return LinkPrefix + hex.EncodeToString(ip.AsSlice()) }

// PodLinkPrefix starts the name of each pod's link on this host, and that of no tunnel.
func (n *Network) PodLinkPrefix() string {
	const bitsPerDigit = 4
	return vethName(n.config.PodCIDR.Addr())[:len(LinkPrefix)+n.config.PodCIDR.Bits()/bitsPerDigit]
}

func vethAddress(name string) (netip.Addr, bool) {
	digits, ours := strings.CutPrefix(name, LinkPrefix)
	raw, err := hex.DecodeString(digits)
	ip, _ := netip.AddrFromSlice(raw)
	return ip, ours && err == nil && ip.Is4()
}

func (n *Network) path(uid types.UID) (string, error) {
	if name := string(uid); name == "." || !filepath.IsLocal(name) || strings.Contains(name, "/") {
		return "", fmt.Errorf("%q is not a pod's UID", uid)
	}
	return filepath.Join(n.config.Dir, string(uid)), nil
}

// Attach gives a pod a network namespace and an address. A pod that has them keeps them.
func (n *Network) Attach(ctx context.Context, uid types.UID) (netnsPath string, ip netip.Addr, err error) {
	path, err := n.path(uid)
	if err != nil {
		return "", ip, err
	}
	// The kernel changes links under one lock, so nothing would be gained by a finer one here.
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return "", ip, err
	}
	if ip, held := n.addresses.held[uid]; held && isNamespace(path) {
		return path, ip, nil
	}
	n.addresses.release(uid)
	ip, err = n.build(ctx, uid, path)
	if err != nil {
		return "", netip.Addr{}, errors.Join(fmt.Errorf("set up the pod's network: %w", err), removeNamespace(path))
	}
	n.addresses.hold(uid, ip)
	return path, ip, nil
}

func (n *Network) build(ctx context.Context, uid types.UID, path string) (netip.Addr, error) {
	if err := removeNamespace(path); err != nil {
		return netip.Addr{}, err
	}
	inside, err := createNamespace(path)
	if err != nil {
		return netip.Addr{}, err
	}
	defer inside.Close()
	namespace, err := os.Open(path)
	if err != nil {
		return netip.Addr{}, err
	}
	defer namespace.Close()

	for _, ip := range n.addresses.candidates(uid, n.recorded()) {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name = vethName(ip)
		veth.HardwareAddr = macOf(n.Gateway())
		veth.MTU = n.mtu
		veth.PeerName = podLink
		veth.PeerHardwareAddr = macOf(ip)
		veth.PeerNamespace = netlink.NsFd(namespace.Fd())
		// By default the kernel makes a queue for each CPU, and then waits to take all but one away.
		veth.NumTxQueues, veth.NumRxQueues = 1, 1
		if err := netlink.LinkAdd(veth); errors.Is(err, unix.EEXIST) {
			continue // the last pod with this address is still closing its connections
		} else if err != nil {
			return ip, fmt.Errorf("add the link %s: %w", veth.Name, err)
		}
		if err := n.configurePod(inside, ip); err != nil {
			return ip, fmt.Errorf("configure %s: %w", podLink, err)
		}
		if err := n.configureHost(veth, ip, uid); err != nil {
			return ip, fmt.Errorf("configure %s: %w", veth.Name, err)
		}
		return ip, awaitPodLink(ctx, inside)
	}
	return netip.Addr{}, fmt.Errorf("every address of %s is in use", n.config.PodCIDR)
}

// recorded returns the addresses in the statuses of this MCN's unfinished pods.
func (n *Network) recorded() map[netip.Addr]types.UID {
	recorded := map[netip.Addr]types.UID{}
	for _, pod := range lookup.PodsOn(n.config.Store.View(), n.config.NodeName) {
		if lookup.PodFinished(pod) {
			continue
		}
		if ip, err := netip.ParseAddr(pod.Status.PodIP); err == nil {
			recorded[ip] = pod.UID
		}
	}
	return recorded
}

func (n *Network) configurePod(inside *netlink.Handle, ip netip.Addr) error {
	const loopbackIndex = 1
	if err := inside.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: loopbackIndex}}); err != nil {
		return err
	}
	link, err := inside.LinkByName(podLink)
	if err != nil {
		return err
	}
	if err := inside.AddrAdd(link, &netlink.Addr{IPNet: hostNet(ip)}); err != nil {
		return err
	}
	if err := inside.LinkSetUp(link); err != nil {
		return err
	}
	index := link.Attrs().Index
	if err := inside.NeighSet(neighbour(index, n.Gateway())); err != nil {
		return err
	}
	return inside.RouteAdd(&netlink.Route{LinkIndex: index, Gw: n.Gateway().AsSlice(), Flags: int(netlink.FLAG_ONLINK)})
}

func (n *Network) configureHost(veth netlink.Link, ip netip.Addr, uid types.UID) error {
	disableIPv6(veth.Attrs().Name)
	if err := netlink.LinkSetUp(veth); err != nil {
		return err
	}
	if err := n.routeToPod(veth.Attrs().Index, ip); err != nil {
		return err
	}
	// The alias is set last, so that after a crash adopt can tell a complete link from a half-made one.
	return netlink.LinkSetAlias(veth, string(uid))
}

// awaitPodLink returns once the pod can send. The end of a veth pair that came up first drops every packet
// until the kernel has noticed, in the background, that the other is up too.
func awaitPodLink(ctx context.Context, inside *netlink.Handle) error {
	return wait.Poll(ctx, linkTimeout, func() error {
		link, err := inside.LinkByName(podLink)
		if err != nil {
			return err
		}
		if state := link.Attrs().OperState; state != netlink.OperUp {
			return fmt.Errorf("the state of %s is %s", podLink, state)
		}
		return nil
	})
}

func (n *Network) routeToPod(link int, ip netip.Addr) error {
	if err := netlink.NeighSet(neighbour(link, ip)); err != nil {
		return err
	}
	return netlink.RouteReplace(&netlink.Route{
		LinkIndex: link, Dst: hostNet(ip), Src: n.Gateway().AsSlice(), Scope: netlink.SCOPE_LINK, Protocol: routeProtocol,
	})
}

// Detach lets go of a pod's namespace. The kernel removes it in the background, with
// its link and route, once the pod's sockets have sent the last of their data.
func (n *Network) Detach(uid types.UID) error {
	path, err := n.path(uid)
	if err != nil {
		return err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if err := removeNamespace(path); err != nil {
		return err
	}
	n.addresses.release(uid)
	return nil
}

// Attached lists the pods that have a namespace.
func (n *Network) Attached() ([]types.UID, error) {
	entries, err := os.ReadDir(n.config.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("list the pods' namespaces: %w", err)
	}
	uids := make([]types.UID, len(entries))
	for i, entry := range entries {
		uids[i] = types.UID(entry.Name())
	}
	return uids, nil
}

// Addresses returns the address of each attached pod.
func (n *Network) Addresses() map[types.UID]netip.Addr {
	n.mu.Lock()
	defer n.mu.Unlock()
	return maps.Clone(n.addresses.held)
}

// adopt takes over the pods that an earlier run of mcnd attached, and removes what it left half-made.
func (n *Network) adopt() error {
	links, err := dump(netlink.LinkList)
	if err != nil {
		return fmt.Errorf("list the host's links: %w", err)
	}
	for _, link := range links {
		ip, ours := vethAddress(link.Attrs().Name)
		if !ours {
			continue
		}
		uid := types.UID(link.Attrs().Alias)
		path, err := n.path(uid)
		if err == nil && isNamespace(path) {
			if adopted := n.addresses.hold(uid, ip); adopted {
				n.lowerMTU(link, path)
				continue
			}
		}
		if err := netlink.LinkDel(link); err != nil && !gone(err) {
			return fmt.Errorf("remove the unused link %s: %w", link.Attrs().Name, err)
		}
	}
	attached, err := n.Attached()
	for _, uid := range attached {
		if _, held := n.addresses.held[uid]; !held {
			err = errors.Join(err, n.Detach(uid))
		}
	}
	return err
}

// lowerMTU fits a running pod's link to the tunnel. A pod for which that fails still learns the size from ICMP.
func (n *Network) lowerMTU(veth netlink.Link, path string) {
	if veth.Attrs().MTU <= n.mtu {
		return
	}
	// The host's end goes first. It answers a packet that is too large, which the pod's end would drop in silence.
	err := netlink.LinkSetMTU(veth, n.mtu)
	if err == nil {
		err = inNamespace(path, func() error {
			return netlink.LinkSetMTU(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: podLink}}, n.mtu)
		})
	}
	if err != nil {
		n.config.Log.Warn("cannot lower a pod's MTU", "pod", veth.Attrs().Alias, "error", err)
	}
}

// restorePodRoutes adds a route to each attached pod that has none among the present routes.
func (n *Network) restorePodRoutes(present map[netip.Prefix]netlink.Route) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, ip := range n.addresses.held {
		if _, routed := present[netip.PrefixFrom(ip, 32)]; routed {
			continue
		}
		link, err := netlink.LinkByName(vethName(ip))
		if err == nil {
			err = netlink.LinkSetUp(link)
		}
		if err == nil {
			err = n.routeToPod(link.Attrs().Index, ip)
		}
		if err != nil && !gone(err) {
			return fmt.Errorf("restore the route to %s: %w", ip, err)
		}
	}
	return nil
}

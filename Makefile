export CGO_ENABLED := 0
# An idle mcnd's memory follows its size, and inlining makes it a tenth larger. So that is kept for the packages that
# loop over many objects or bytes, and these go without.
MODULE = github.com/micro-cloud-node/mcn
NOT_INLINED = k8s.io/api k8s.io/apiextensions-apiserver/pkg/apis k8s.io/kube-aggregator k8s.io/kube-openapi/pkg/internal \
	k8s.io/metrics k8s.io/pod-security-admission google.golang.org/grpc google.golang.org/protobuf go.yaml.in \
	go.opentelemetry.io $(addprefix github.com/,containerd fxamacker google/gnostic-models hashicorp miekg vishvananda) \
	$(addprefix $(MODULE)/,mcn/kinds mcn/node mcn/apiserver mcn/admission mcn/daemon farm/cloud farm/membership farm/status storage)
# A new machine compiles everything, so it is spared debug tables, and the optimising of two very large cloud SDKs
# whose programs only wait for the network. Every tool gets the same flags, and so shares one build cache.
# EC2's schemas are too large for the compiler unless they are optimised.
# gRPC's debug pages run templates, which would make the linker keep every method: a fifth of mcnd. No pod asks for Intel RDT.
export GOFLAGS := $(shell go env GOFLAGS) -tags=grpcnotrace,no_rdt -trimpath -gcflags=all=-dwarf=false \
	$(foreach packages,$(NOT_INLINED),'-gcflags=$(packages)/...=-dwarf=false -l') \
	'-gcflags=github.com/aws/aws-sdk-go-v2/service/...=-dwarf=false -N -l' '-gcflags=google.golang.org/api/compute/...=-dwarf=false -N -l' \
	'-gcflags=github.com/aws/aws-sdk-go-v2/service/ec2/schemas=-dwarf=false -l'
export LINK_FLAGS = -s -w -funcalign=16
# The compiler, the linker and the linters are faster with more memory. Test hosts do not inherit this.
export GOGC ?= 300
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin:/sbin

# Tests make namespaces and cgroups, so their binaries run as root. They are built as the user. Vet is part of lint.
GO_TEST = MCN_BUILT=1 go test $(RACE) -ldflags=-s -vet=off -count=1 -exec '$(CURDIR)/scripts/as-root'
UNITS = $(filter-out %/test/e2e %/test/chaos,$(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...))

.NOTPARALLEL:
.PHONY: install uninstall package first-package check-package check-install check-vm build demo test race lint unit e2e chaos long bench bench-package clean

build:
	go build -ldflags='$(LINK_FLAGS)' -o bin/ ./cmd/...

VERSION = $(shell sed -n 's/^var Version = "\(.*\)"/\1/p' mcn/api/api.go)
ARCH = $(shell go env GOARCH)
ARCHS = amd64 arm64
# Copying into a folder of the user's own needs no root.
INSTALL = $(if $(DESTDIR)$(filter-out /usr /usr/local,$(PREFIX)),,scripts/as-root) env DESTDIR='$(DESTDIR)' PREFIX='$(PREFIX)' packaging/install

install:
	@$(if $(DESTDIR),:,scripts/install demo)
	packaging/stage bin/stage $(ARCH) $(VERSION)
	@$(INSTALL) bin/stage

uninstall:
	@$(INSTALL) --undo

package:
	@scripts/install package
	packaging/build $(VERSION) $(ARCHS)

first-package:
	@scripts/install package && scripts/install booted && go run -ldflags=-s ./test/booted/images
	rm -rf bin/first
	DIST=bin/first packaging/build $(VERSION) $(ARCH)

check-package: first-package
	rm -rf bin/newer
	DIST=bin/newer packaging/build $(VERSION).1 $(ARCH)
	scripts/as-root test/booted/package bin/first bin/newer "$$(test/release/build)"

check-install:
	@scripts/install booted && go run -ldflags=-s ./test/booted/images
	scripts/as-root test/booted/clone

check-vm:
	@scripts/install package && scripts/install vm && go run -ldflags=-s ./test/booted/images
	rm -rf bin/first
	DIST=bin/first packaging/build $(VERSION) amd64
	scripts/as-root env PROGRAMS='$(PROGRAMS)' test/vm/boot bin/first $(STAGES)

web.tar: $(wildcard examples/web/*.go)
	go run -ldflags=-s ./test/demo -save $@

demo: build
	@scripts/install demo
	go build -o .tools/bin/demo ./test/demo
	@.tools/bin/demo -save .tools/web.tar
	@scripts/as-root .tools/bin/demo -mcnctl bin/mcnctl -image .tools/web.tar -manifest examples/web.yaml

# This test allows no failed request, and pods that are starved of CPU fail some. So it has the machine to itself.
ALONE = TestBalancerDropsNoRequest

# The other end-to-end tests mostly wait, so the linters and the cloud SDKs' compilation get the time that they leave.
# The tests' operator is compiled beforehand, or that would take the CPU from the farms of other tests.
# The seeds are fixed, so that a failure is the fault of the change. `make long` draws new ones.
test: export RAPID_SEED = 1
test:
	@scripts/together 'scripts/install lint && scripts/install test' \
		'go build -ldflags="$(LINK_FLAGS)" -o bin/ ./cmd/mcnd* ./cmd/mcnctl && go build -ldflags=-s -o /dev/null ./test/operator'
	@$(MAKE) -s -o build e2e RUN=$(ALONE)
	@scripts/together 'nice -n 19 $(MAKE) -s build lint' '$(MAKE) -s -k -o build e2e chaos FAULTS=14 SKIP=$(ALONE)'
	@$(MAKE) -s -o build unit

# The daemon has the detector too, and a report in a test host's log fails its test. It is static, as it also runs in pods.
race: build
	CGO_ENABLED=1 go build -race -ldflags='-linkmode=external -extldflags=-static' -o bin/ ./cmd/mcnd* ./cmd/mcnctl
	@$(MAKE) -s -k -o build unit e2e chaos FAULTS=14 CGO_ENABLED=1 RACE=-race

# The linter's cache names files by their full path. Shared between clones, it would report another clone's files,
# and without their nolint comments once that clone is gone.
lint: export GOLANGCI_LINT_CACHE = $(CURDIR)/.tools/cache/lint$(CURDIR)
lint:
	@scripts/install lint
	@unformatted=$$(gofmt -l $$(go list -f '{{.Dir}}' ./...) tools) && test -z "$$unformatted" || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet ./...
	GOMEMLIMIT=5GiB golangci-lint run ./...

unit: build
	@scripts/install test
	$(GO_TEST) -timeout 20m -skip '^TestLong' $(UNITS)

# Most of an end-to-end test is waiting, so more of them run at once than there are cores.
e2e: build
	@scripts/install test
	$(GO_TEST) -timeout 20m -parallel 4 -run '$(RUN)' -skip '^TestLong$(if $(SKIP),|$(SKIP))' ./test/e2e

FAULTS = 500
SEED = 1
chaos: build
	@scripts/install test
	$(GO_TEST) -v -timeout 0 -parallel 2 -skip '^TestLong' ./test/chaos -faults $(FAULTS) -seed $(SEED)

long: build
	@scripts/install long
	@test/release/build >/dev/null
	$(GO_TEST) -timeout 120m -parallel 2 -run '^TestLong$(RUN)' -p 1 ./test/e2e ./test/chaos
	$(if $(RUN),,RAPID_CHECKS=500 go test -count=1 -timeout 60m ./test/sim ./weights ./mcn/scheduler ./mcn/controllers/...)

bench: build
	@scripts/install bench
	GOGC=100 $(GO_TEST) -p 1 -timeout 120m -run '^$$' -bench '$(or $(RUN),.)' ./...
	$(if $(filter-out Package,$(RUN)),,$(MAKE) -s bench-package)

bench-package: first-package
	scripts/as-root test/booted/idle bin/first

clean:
	rm -rf bin dist web.tar .tools

# make            build everything into build/
# make demo       NetPIPE between two guests, xensock beside tcp (ACCEL=kvm, tcg or nested-kvm insists)
# make demo-xen   the same between two Xen guests
# make openmpi5   the component for the tests' copy of Open MPI 5, into build/openmpi5/
# make test       the tests for every change, guests included
# make test-long  the rest of CI: packaging, libvirt, KVM, and more kinds of guest
# make test-full  the large counts of which those two take a sample (XENSOCK_SEED= chooses it)
# make soak       checked traffic under drains, stops and kills, for TIME=30s (SEED= repeats its choices)
# make fuzz       every fuzz target and scribbler, for TIME=30s each (SEED= repeats, ONLY= selects)
# make test-arm64 the ring's tests under emulation; part of make test
# make bench      the figures in docs/performance.md
# make lint       golangci-lint, go vet, and the C compiler's warnings as errors
# make install    honours PREFIX, DESTDIR, COMPONENTDIR and UNITDIR
# make package    a Debian package, into build/; see docs/building.md
# make component  build and install only the component, without root; see docs/building.md
# make library    build only the component, for MPICC= and into BUILD=
# make api        record additions to the public Go API (BREAK=1 accepts a break)
# make generate   rewrite the C headers that are made from Go definitions

GO      ?= go
MPICC   ?= mpicc
OBJCOPY ?= objcopy
CFLAGS  ?= -O2 -g
PREFIX  ?= /usr/local
ACCEL   ?= auto
BUILD   ?= build
BIN     := $(BUILD)/bin
UNITDIR ?= $(PREFIX)/lib/systemd/system

# Open MPI looks in its own directory, and in the user's. The first serves a
# system-wide PREFIX, the second a PREFIX below $HOME.
OMPI_INFO    ?= $(if $(findstring /,$(MPICC)),$(dir $(MPICC)))ompi_info
SYSTEMDIR     = $(shell $(OMPI_INFO) --path pkglibdir --parsable | cut -d: -f3 | head -n 1)
COMPONENTDIR ?= $(if $(filter $(HOME) $(HOME)/%,$(PREFIX)),$(HOME)/.openmpi/components,$(SYSTEMDIR))

COMMANDS  := $(patsubst cmd/%,$(BIN)/%,$(wildcard cmd/*))
UNITS     := $(notdir $(wildcard dist/*.service))
COMPONENT := $(BUILD)/lib/openmpi/mca_btl_xensock.so
ARCHIVE   := $(BUILD)/obj/xensock_go.a
MPI_FLAGS := $(BUILD)/obj/mpi.flags
OBJECT    := $(BUILD)/obj/adapter.o
ADAPTER   := $(wildcard btl/ompi/adapter/*.c)
HEADERS   := $(wildcard btl/ompi/*.h btl/ompi/adapter/*.h btl/ompi/standin/opal/mca/threads/*/*.h internal/link/*.h ringbuf/*.h)
GOSOURCES := go.mod go.sum $(shell find . -name '*.s' -o -name '*.go' ! -name '*_test.go' ! -path './build/*')

# The BTL interface fixes the parameters, and Open MPI's headers are not ours to warn about.
WARNINGS   := -Wall -Wextra -Wno-unused-parameter -Wshadow -Wstrict-prototypes
ADAPTER_CC  = $(MPICC) -std=gnu11 $(WARNINGS) @$(MPI_FLAGS) -I. -Ibtl/ompi -I$(dir $(ARCHIVE)) $(CPPFLAGS) $(CFLAGS)
LINK        = $(MPICC) -shared -pthread $(LDFLAGS) -Wl,--version-script=btl/ompi/adapter/exports.map

FOR_SCRIPTS = MPICC="$(MPICC)" OMPI_INFO="$(OMPI_INFO)"

# The same make, for the tests' copy of Open MPI 5. The two share the Go archive.
FOR_5 = --no-print-directory BUILD=$(BUILD)/openmpi5 ARCHIVE=$(ARCHIVE) MPICC=$(BUILD)/openmpi5/bin/mpicc OMPI_SRC=

.PHONY: all component openmpi5 library lint-c FORCE deps demo demo-xen test test-arm64 test-long test-full test-setup soak fuzz bench lint install uninstall package api generate clean
.DELETE_ON_ERROR:

all: $(COMMANDS) $(COMPONENT)

$(BIN)/%: $(GOSOURCES)
	CGO_ENABLED=0 $(GO) build -trimpath $(COMMAND_FLAGS) -o $@ ./cmd/$*
	@touch $@

# The adapter's runtime.c says why Go's constructor is moved, and its table of signals exposed.
$(ARCHIVE): $(GOSOURCES) btl/ompi/bridge.h Makefile
	CGO_ENABLED=1 $(GO) build -trimpath -tags netgo -buildmode=c-archive -o $@ ./btl/ompi
	$(OBJCOPY) --rename-section .init_array=xs_go_constructors --globalize-symbol=runtime.sigtable $@

# The script leaves the file alone unless the installation has changed.
$(MPI_FLAGS): FORCE
	@$(FOR_SCRIPTS) scripts/mpi-flags $(@D)

# The first link only finds names that this Open MPI lacks. Then its names are
# made weak, so that another series can load the component far enough to be refused.
$(OBJECT): $(MPI_FLAGS) $(ADAPTER) $(HEADERS) $(ARCHIVE) Makefile
	OMPI_LDFLAGS= OMPI_LIBS= $(ADAPTER_CC) -fPIC -fvisibility=hidden -r -nostdlib -o $@ $(ADAPTER)
	$(LINK) -o $(@D)/trial.so $@ $(ARCHIVE) @$(@D)/mpi.libs -Wl,-z,defs
	$(OBJCOPY) --wildcard $(foreach prefix,opal ompi mca pmix PMIx,--weaken-symbol='$(prefix)_*') $@

# It needs only libmpi, which has one name in both series: a second libopen-pal
# would crash the process. Go's threads outlive dlclose, hence nodelete.
# The added section tells xsvm which Open MPI the component is for.
$(COMPONENT): $(OBJECT) btl/ompi/adapter/exports.map
	@mkdir -p $(@D)
	OMPI_LIBS=-lmpi $(LINK) -o $@ $(OBJECT) $(ARCHIVE) -Wl,--no-as-needed -Wl,-z,nodelete
	@printf %s "$(SYSTEMDIR)" >$(<D)/destination
	$(OBJCOPY) --add-section .xensock_destination=$(<D)/destination $@

library: $(COMPONENT)
	@:

component: $(COMPONENT)
	@$(FOR_SCRIPTS) scripts/install-component $(COMPONENT)

openmpi5: $(ARCHIVE)
	@mkdir -p $(BUILD)/openmpi5
	@root=$$(scripts/openmpi5) && ln -sfn "$$root/bin" $(BUILD)/openmpi5/bin
	@$(MAKE) $(FOR_5) library

deps:
	@scripts/install-deps

demo demo-xen: deps
	@$(MAKE) --no-print-directory all
	@$(BUILD)/bin/xsvm run --accel $(ACCEL) --hypervisor $(if $(filter demo-xen,$@),xen,qemu) -- scripts/demo

# Without -trimpath, Go's cache would be of no use to a checkout in another directory.
test test-arm64 test-long test-full lint: export GOFLAGS += -trimpath
# A program with the race detector would otherwise sleep for a second as it exits.
test test-long test-full: export GORACE ?= atexit_sleep_ms=0
test test-long test-full: export GO := $(GO)
XENSOCK_SEED ?= 1
export XENSOCK_SEED
TEST_FLAGS = -count=1 -timeout 60m

test-setup: deps
	@$(MAKE) --no-print-directory all openmpi5
	@echo "The tests' samples follow XENSOCK_SEED=$(XENSOCK_SEED)."

# The race detector changes the timing on which faults in rings and links depend,
# so those run without it too. Most packages wait more than they work, hence -p.
test: test-setup
	$(GO) test $(TEST_FLAGS) -p 4 -race -tags spin ./...
	$(GO) test $(TEST_FLAGS) ./ringbuf ./internal/link
	@$(MAKE) --no-print-directory test-arm64
	scripts/test-added spin mpi,guests $(TEST_FLAGS)

# The sanitizers do not run under the emulator.
ARM64_TEST = CGO_ENABLED=0 GOARCH=arm64 $(GO) test -count=1 -exec qemu-aarch64
test-arm64: deps
	$(ARM64_TEST) ./ringbuf -skip 'FuzzBoth|RemovedBoundsCheck' -twin-cc 'aarch64-linux-gnu-gcc -static' -twin-exec qemu-aarch64
	$(ARM64_TEST) ./internal/link -run 'EverySizeNearEachLimit/local|SwitchesInMidRecord|DamagedRing|WipedWake'

test-long: test-setup
	scripts/test-added spin,mpi,guests long $(TEST_FLAGS)

test-full: test-setup
	scripts/test-added spin,mpi,guests,long full $(TEST_FLAGS)

TIME = 30s
SEED = 0
soak:
	CGO_ENABLED=0 $(GO) run ./internal/soak -time $(TIME) -seed $(SEED)

fuzz: deps
	@$(MAKE) --no-print-directory all openmpi5
	@GO="$(GO)" scripts/fuzz $(TIME) $(SEED) '$(ONLY)'

bench: deps
	@$(MAKE) --no-print-directory all openmpi5
	$(GO) run ./internal/bench -build $(BUILD) -accel $(ACCEL)

lint: lint-c openmpi5
	@$(MAKE) $(FOR_5) lint-c LINTED=internal/e2e
	golangci-lint run ./...
	$(GO) vet -tags mpi,guests,spin,long,full ./...
	cd examples/grpc && golangci-lint run ./... && $(GO) vet ./...
	CGO_ENABLED=0 GOARCH=arm64 $(GO) vet ./...

LINTED = .
lint-c: $(ARCHIVE) $(MPI_FLAGS)
	echo $(ADAPTER) $$(find $(LINTED) -name '*.c' -path '*/testdata/*') | xargs -n 1 -P "$$(nproc)" $(ADAPTER_CC) -Werror -S -o /dev/null

install: all
	@test -n "$(COMPONENTDIR)" || { echo "$(OMPI_INFO) does not say where components go: set OMPI_INFO or COMPONENTDIR" >&2; exit 1; }
	install -d "$(DESTDIR)$(PREFIX)/bin" "$(DESTDIR)$(COMPONENTDIR)"
	install -m 755 $(COMMANDS) "$(DESTDIR)$(PREFIX)/bin"
	install -m 644 $(COMPONENT) "$(DESTDIR)$(COMPONENTDIR)"
	install -d "$(DESTDIR)$(UNITDIR)"
	for u in $(UNITS); do sed 's|^ExecStart=|&$(PREFIX)/bin/|' dist/$$u >"$(DESTDIR)$(UNITDIR)/$$u" || exit 1; done
	scripts/install-help "$(DESTDIR)$(PREFIX)/share" $(COMMANDS)

uninstall:
	rm -f $(foreach c,$(notdir $(COMMANDS)),"$(DESTDIR)$(PREFIX)/bin/$(c)") "$(DESTDIR)$(COMPONENTDIR)/$(notdir $(COMPONENT))"
	rm -f $(foreach u,$(UNITS),"$(DESTDIR)$(UNITDIR)/$(u)")
	scripts/install-help --undo "$(DESTDIR)$(PREFIX)/share" $(COMMANDS)

# build/ keeps only the latest, so that a wildcard names it.
package: $(COMPONENT)
	@$(if $(PACKAGEDIR),:,rm -f $(BUILD)/xensock_*.deb)
	@$(FOR_SCRIPTS) GO="$(GO)" MAKE="$(MAKE)" scripts/package "$(or $(PACKAGEDIR),$(BUILD))"

api:
	$(GO) run ./internal/api $(if $(BREAK),-force)

generate:
	XENSOCK_GENERATE=1 $(GO) test -count=1 -run TestGeneratedHeader ./ringbuf ./internal/link

clean:
	rm -rf $(BUILD)

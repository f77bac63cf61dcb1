# make            build everything into build/
# make demo       NetPIPE between two guests, xensock beside tcp (ACCEL=kvm, tcg or nested-kvm insists)
# make demo-xen   the same between two Xen guests
# make openmpi5   the component for the tests' copy of Open MPI 5, into build/openmpi5/
# make test       the tests for every change, guests included
# make test-long  the rest of CI: packaging, libvirt, KVM, and more kinds of guest
# make test-full  the large counts of which those two take a sample (XENSOCK_SEED= chooses it)
# make soak       checked traffic under drains, cuts, stops and kills, for TIME=30s (SEED= repeats its choices)
# make fuzz       every fuzz target and scribbler, for TIME=30s each (SEED= repeats, ONLY= selects)
# make test-arm64 the ring's tests under emulation; part of make test
# make bench      the figures in docs/performance.md
# make lint       golangci-lint, go vet, and the C compiler's warnings as errors
# make install    honours PREFIX, DESTDIR, COMPONENTDIR and UNITDIR
# make package    the two packages, into build/ (PACKAGEFORMAT=deb or rpm); see docs/hosts/install.md
# make commands   build only the commands, which need only Go; likewise install-commands and package-commands
# make component  build and install only the component, without root; see docs/hosts/install.md
# make library    build only the component, for MPICC= and into BUILD=
# make libxensock build only the C library, which needs no Open MPI; see xensock/xensock.h
# make api        record additions to the public Go API (BREAK=1 accepts a break)
# make generate   rewrite the C headers that are made from Go definitions

GO      ?= go
MPICC   ?= mpicc
OBJCOPY ?= objcopy
CFLAGS  ?= -O2 -g
PREFIX  ?= /usr/local
ACCEL   ?= auto
BUILD   ?= build
UNITDIR ?= $(PREFIX)/lib/systemd/system
PACKAGEFORMAT ?= $(if $(wildcard /etc/debian_version),deb,rpm)

# Paths come as people type them: relative, with a final slash, or with a ~ that their shell has left alone.
quote    = '$(subst ','\'',$1)'
untilde  = $(if $(filter ~ ~/%,$(firstword $1)),$(HOME)$(patsubst ~%,%,$1),$1)
absolute = $(if $1,$(shell realpath -ms -- $(call quote,$(call untilde,$1)) | sed 's|/$$||'))
override PREFIX  := $(call absolute,$(PREFIX))
override UNITDIR := $(call absolute,$(UNITDIR))
override DESTDIR := $(call absolute,$(DESTDIR))
override MPICC   := $(call untilde,$(MPICC))
override BUILD   := $(patsubst %/,%,$(call untilde,$(or $(BUILD),build)))
BIN := $(BUILD)/bin

# Open MPI looks in its own directory, and in the user's. The first serves a
# system-wide PREFIX, the second a PREFIX below $HOME.
OMPI_INFO    ?= $(if $(findstring /,$(MPICC)),$(dir $(MPICC)))ompi_info
SYSTEMDIR     = $(shell $(OMPI_INFO) --path pkglibdir --parsable 2>/dev/null | cut -d: -f3 | head -n 1)
USERDIR       = $(if $(findstring ^$(call absolute,$(HOME))/,^$(PREFIX)/),$(HOME)/.openmpi/components)
INSTALLDIR    = $(or $(call absolute,$(COMPONENTDIR)),$(if $(call absolute,$(HOME)),$(USERDIR)),$(SYSTEMDIR))
override OMPI_INFO := $(call untilde,$(OMPI_INFO))

COMMANDS  := $(patsubst cmd/%,$(BIN)/%,$(wildcard cmd/*))
GOSOURCES := go.mod go.sum $(shell find . -name '*.s' -o -name '*.go' ! -name '*_test.go' ! -path './build/*' ! -path './test/*')

# libxensock needs no Open MPI, so the components for several of them can share one ENGINE.
ENGINE         ?= $(BUILD)
LIBRARY        := $(ENGINE)/lib/libxensock.a
GO_LIBRARY     := $(ENGINE)/lib/libxensock-go.so
ARCHIVE        := $(ENGINE)/obj/xensock_go.a
ENGINE_SOURCES := $(wildcard xensock/*.c)
ENGINE_OBJECTS := $(ENGINE_SOURCES:%.c=$(ENGINE)/obj/%.o)
SHIM_SOURCES   := $(wildcard xensock/bridge/shim/*.c)
ENGINE_HEADERS := $(sort $(wildcard xensock/*.h xensock/bridge/*.h xensock/bridge/shim/*.h internal/link/fastpath/*.h ringbuf/*.h))

# These five files are installed together, in Open MPI's directory of components.
PLUGIN      := $(addprefix $(BUILD)/lib/openmpi/,mca_btl_xensock.so mca_osc_xensock.so mca_coll_xensock.so mca_hook_xensock.so libxensock-go.so)
DESTINATION := $(BUILD)/obj/destination
MPI_FLAGS   := $(BUILD)/obj/mpi.flags
MPI_HEADERS := $(wildcard btl/ompi/*/*.h btl/ompi/standin/*/*/*/*/*.h) $(ENGINE_HEADERS)

# The interfaces fix the parameters, and Open MPI's headers are not ours to warn about.
WARNINGS    := -Wall -Wextra -Wno-unused-parameter -Wshadow -Wstrict-prototypes
HIDDEN      := -fPIC -fvisibility=hidden
INTERFACE    = $(shell cat $(ENGINE_HEADERS) | cksum | cut -d' ' -f1)u
SERVICE      = $(shell cat xensock/xensock.h xensock/inline.h btl/ompi/common/service.h | cksum | cut -d' ' -f1)
ENGINE_CC    = $(CC) -std=gnu11 -D_GNU_SOURCE $(WARNINGS) -I. -Ixensock/bridge -I$(dir $(ARCHIVE)) -DXS_GO_INTERFACE=$(INTERFACE) $(CPPFLAGS) $(CFLAGS)
COMPONENT_CC = $(MPICC) -std=gnu11 $(WARNINGS) @$(MPI_FLAGS) -I. -DXS_SERVICE_INTERFACE=$(SERVICE) $(CPPFLAGS) $(CFLAGS)
LINK         = $(MPICC) -shared -pthread $(LDFLAGS) -Wl,--version-script=btl/ompi/exports.map

FOR_SCRIPTS = MPICC="$(MPICC)" OMPI_INFO="$(OMPI_INFO)" OMPI_SRC=$(call quote,$(call untilde,$(OMPI_SRC)))
FOR_INSTALL = DESTDIR=$(call quote,$(DESTDIR)) PREFIX=$(call quote,$(PREFIX)) UNITDIR=$(call quote,$(UNITDIR))
FOR_PACKAGE = GO="$(GO)" MAKE="$(MAKE)" BUILD="$(BUILD)" PACKAGEFORMAT=$(call quote,$(PACKAGEFORMAT)) \
	PACKAGEDIR=$(call quote,$(call absolute,$(PACKAGEDIR)))

# The same make, for the tests' copy of Open MPI 5. The two share libxensock.
FOR_5 = --no-print-directory BUILD=$(BUILD)/openmpi5 ENGINE=$(ENGINE) MPICC=$(BUILD)/openmpi5/bin/mpicc OMPI_SRC=

.PHONY: all commands component openmpi5 library libxensock lint-c FORCE deps demo demo-xen test test-without-race test-arm64 test-long test-full test-setup soak fuzz bench lint install install-commands uninstall package package-commands api generate clean
.DELETE_ON_ERROR:

all: $(COMMANDS) $(PLUGIN)

commands: $(COMMANDS)

$(BIN)/%: $(GOSOURCES)
	CGO_ENABLED=0 $(GO) build -trimpath $(COMMAND_FLAGS) -o $@ ./cmd/$*
	@touch $@

# The shim's table.c says why Go's constructor is moved, and its table of signals exposed.
# Go's cache does not look at a header outside the package, hence the checksum. Valgrind cannot read Go's DWARF, hence -w.
$(ARCHIVE): $(GOSOURCES) xensock/xensock.h xensock/bridge/bridge.h Makefile
	CGO_ENABLED=1 CGO_CPPFLAGS="$(CGO_CPPFLAGS) -DXS_HEADER=$$(cksum <xensock/xensock.h | cut -d' ' -f1)" \
		$(GO) build -trimpath -ldflags=-w -tags netgo -buildmode=c-archive -o $@ ./xensock/bridge
	$(OBJCOPY) --rename-section .init_array=xs_go_constructors --globalize-symbol=runtime.sigtable $@

# The shim's other files say why these functions are replaced. Go's threads outlive dlclose, hence nodelete.
$(GO_LIBRARY): $(ARCHIVE) $(SHIM_SOURCES) $(ENGINE_HEADERS) xensock/bridge/shim/exports.map
	@mkdir -p $(@D)
	$(ENGINE_CC) $(HIDDEN) -shared -pthread $(LDFLAGS) -o $@ $(SHIM_SOURCES) $(ARCHIVE) -Wl,-z,defs,-z,nodelete \
		-Wl,--version-script=xensock/bridge/shim/exports.map \
		-Wl,--wrap=pthread_attr_init,--wrap=pthread_create,--wrap=malloc,--wrap=free

$(ENGINE_OBJECTS): $(ENGINE)/obj/%.o: %.c $(ENGINE_HEADERS) Makefile | $(ARCHIVE)
	@mkdir -p $(@D)
	$(ENGINE_CC) $(HIDDEN) -c -o $@ $<

$(LIBRARY): $(ENGINE_OBJECTS)
	@mkdir -p $(@D) && rm -f $@
	$(AR) rcsD $@ $^

libxensock: $(LIBRARY) $(GO_LIBRARY)
	@:

# The script leaves the file alone unless the installation has changed.
$(MPI_FLAGS): FORCE
	@$(FOR_SCRIPTS) scripts/mpi-flags $(@D)

# The first link only finds names that this Open MPI lacks. Then its names are
# made weak, so that another series can load the component far enough to be refused.
.SECONDEXPANSION:
.PRECIOUS: $(BUILD)/obj/mca_%.o
$(BUILD)/obj/mca_%.o: $$(wildcard btl/ompi/$$*/*.c) $(wildcard btl/ompi/common/*.c) $(MPI_FLAGS) $(MPI_HEADERS) $(LIBRARY) Makefile
	OMPI_LDFLAGS= OMPI_LIBS= $(COMPONENT_CC) $(HIDDEN) -r -nostdlib -o $@.new $(filter %.c,$^)
	$(LINK) -o $@.trial $@.new $(LIBRARY) -ldl @$(@D)/mpi.libs -Wl,-z,defs
	$(OBJCOPY) --wildcard $(foreach prefix,opal ompi mca pmix PMIx,--weaken-symbol='$(prefix)_*') $@.new
	@mv $@.new $@

# It needs only libmpi, which has one name in both series: a second libopen-pal would crash
# the process. Go cannot be started twice, so libxensock must outlive dlclose, hence nodelete.
# The osc and coll components hold no libxensock, and are unloaded from a job that has no use for them.
KEEP_LOADED = -Wl,-z,nodelete
$(BUILD)/lib/openmpi/mca_osc_xensock.so $(BUILD)/lib/openmpi/mca_coll_xensock.so: private KEEP_LOADED =
$(BUILD)/lib/openmpi/mca_%_xensock.so: $(BUILD)/obj/mca_%.o btl/ompi/exports.map $(DESTINATION)
	@mkdir -p $(@D)
	OMPI_LIBS=-lmpi $(LINK) -o $@ $< $(LIBRARY) -ldl -Wl,--no-as-needed $(KEEP_LOADED)
	$(OBJCOPY) --add-section .xensock_destination=$(DESTINATION) $@

$(BUILD)/lib/openmpi/libxensock-go.so: $(GO_LIBRARY) $(DESTINATION)
	@mkdir -p $(@D)
	$(OBJCOPY) --add-section .xensock_destination=$(DESTINATION) $< $@

# As a section of each file, this tells xsvm which Open MPI the file is for.
$(DESTINATION): $(MPI_FLAGS)
	@printf %s "$(SYSTEMDIR)" >$@

library: $(PLUGIN)
	@:

component: $(PLUGIN)
	@$(FOR_SCRIPTS) COMPONENTDIR=$(call quote,$(call absolute,$(COMPONENTDIR))) scripts/install-component $(PLUGIN)

openmpi5: libxensock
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
	@$(MAKE) --no-print-directory -j "$$(nproc)" all openmpi5
	@echo "The tests' samples follow XENSOCK_SEED=$(XENSOCK_SEED)."

# The race detector changes the timing on which faults in rings and links depend,
# so those run without it too. Most packages wait more than they work, hence -p.
# Packages start in the order in which they are named, so the slowest come first.
test: test-setup
	$(GO) test $(TEST_FLAGS) -p 4 -race ./internal/socket ./btl ./internal/link ./internal/node ./...
	$(GO) -C test test $(TEST_FLAGS) -p 4 -race -tags spin ./model ./dropin ./socket ./...
	@$(MAKE) --no-print-directory -j 2 test-without-race test-arm64
	scripts/test-added spin libxensock,mpi,guests $(TEST_FLAGS)

test-without-race:
	$(GO) test $(TEST_FLAGS) ./internal/node ./internal/link/... ./ringbuf

# The sanitizers do not run under the emulator.
ARM64_TEST = CGO_ENABLED=0 GOARCH=arm64 $(GO) test -count=1 -exec qemu-aarch64
test-arm64: deps
	$(ARM64_TEST) ./ringbuf -skip 'FuzzBoth|RemovedBoundsCheck' -twin-cc 'aarch64-linux-gnu-gcc -static' -twin-exec qemu-aarch64
	$(ARM64_TEST) ./internal/link -run 'EverySizeNearEachLimit/local|SwitchesInMidRecord|DamagedRing|WipedWake'

test-long: test-setup
	scripts/test-added spin,libxensock,mpi,guests long $(TEST_FLAGS)

test-full: test-setup
	scripts/test-added spin,libxensock,mpi,guests,long full $(TEST_FLAGS)

TIME = 30s
SEED = 0
soak:
	CGO_ENABLED=0 $(GO) -C test run ./soak -time $(TIME) -seed $(SEED)

fuzz: deps
	@$(MAKE) --no-print-directory all openmpi5
	@GO="$(GO)" scripts/fuzz $(TIME) $(SEED) '$(ONLY)'

bench:
	@scripts/install-deps bench
	@$(MAKE) --no-print-directory all openmpi5
	$(GO) -C test run ./bench -build $(abspath $(BUILD)) -accel $(ACCEL)

lint: lint-c openmpi5
	echo $(ENGINE_SOURCES) $(SHIM_SOURCES) | xargs -n 1 -P "$$(nproc)" $(ENGINE_CC) -Werror -S -o /dev/null
	@$(MAKE) $(FOR_5) lint-c LINTED=test/e2e
	for module in . test examples/grpc; do \
		(cd $$module && golangci-lint run ./... && $(GO) vet -tags libxensock,mpi,guests,spin,long,full,faults ./...) || exit 1; done
	CGO_ENABLED=0 GOARCH=arm64 $(GO) vet ./...
	CGO_ENABLED=0 GOARCH=arm64 $(GO) -C test vet ./...

LINTED = .
lint-c: $(MPI_FLAGS)
	echo btl/ompi/*/*.c $$(find $(LINTED) -name '*.c' -path '*/testdata/*') | xargs -n 1 -P "$$(nproc)" $(COMPONENT_CC) -Werror -S -o /dev/null

install: all
	@test -n $(call quote,$(INSTALLDIR)) || { echo "$(OMPI_INFO) does not say where components go: set OMPI_INFO or COMPONENTDIR" >&2; exit 1; }
	@if command -v "$(OMPI_INFO)" >/dev/null; then $(FOR_SCRIPTS) scripts/check-component $(firstword $(PLUGIN)); \
		else echo "xensock: $(OMPI_INFO) was not found, so whether Open MPI loads the component is not checked" >&2; fi
	install -D -m 644 -t $(call quote,$(DESTDIR)$(INSTALLDIR)) $(PLUGIN)
	$(FOR_INSTALL) scripts/install-commands $(COMMANDS)

install-commands: $(COMMANDS)
	$(FOR_INSTALL) scripts/install-commands $(COMMANDS)

uninstall:
	$(if $(INSTALLDIR),rm -f $(foreach f,$(notdir $(PLUGIN)),$(call quote,$(DESTDIR)$(INSTALLDIR)/$f)))
	$(FOR_INSTALL) scripts/install-commands --undo $(COMMANDS)

package: $(PLUGIN)
	@$(FOR_SCRIPTS) $(FOR_PACKAGE) scripts/package $(PLUGIN)

package-commands:
	@$(FOR_PACKAGE) scripts/package

api:
	$(GO) -C test run ./api $(if $(BREAK),-force)

generate:
	XENSOCK_GENERATE=1 $(GO) test -count=1 -run TestGeneratedHeader ./...

clean:
	rm -rf $(BUILD)

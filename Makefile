# One setting for every build, so that they all share one build cache.
export CGO_ENABLED = 0

CLOUD ?= aws
SIZE ?= quick
FUZZTIME ?= 2000x

# For dist. CLOUDS is a list such as aws,vsphere; empty means all.
VERSION ?= $(shell git describe --tags --always --dirty)
ARCHS ?= amd64 arm64
CLOUDS ?=
DIST ?= dist
comma := ,

.DEFAULT_GOAL := help

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: build
build: ## Build bin/hawser
	go build -o bin/ ./cmd/hawser

.PHONY: dist
dist: ## Build static binaries and archives into dist/; see docs/install.md
	@mkdir -p '$(DIST)' && rm -f '$(DIST)'/hawser-*.tar.gz
	for arch in $(ARCHS); do \
		GOOS=linux GOARCH=$$arch go build $(if $(CLOUDS),-tags 'single$(comma)$(CLOUDS)') -o '$(DIST)'/linux-$$arch/ \
			-ldflags '-s -w -X github.com/hawser/hawser/internal/version.stamped=$(VERSION)' ./cmd/hawser && \
		tar -czf '$(DIST)/hawser-$(VERSION)'-linux-$$arch.tar.gz LICENSE -C '$(DIST)'/linux-$$arch hawser || exit; \
	done
	cd '$(DIST)' && sha256sum hawser-*.tar.gz >SHA256SUMS

.PHONY: demo
demo: ## Run a cluster on loopback; CLOUD= picks the cloud, ONCE=1 exits after the story
	@echo "Building hawser and the sandbox. The first time takes minutes, and lists each package."
	@go build -v -o bin/ ./cmd/hawser ./cmd/sandbox
	@HAWSER_BINARY=bin/hawser exec bin/sandbox --cloud='$(CLOUD)' $(if $(filter-out 0,$(ONCE)),--once)

# Done ahead of the tests, where its progress shows and their timeout does not apply.
.PHONY: controlplane
controlplane: ## Build etcd and kube-apiserver, unless cached or KUBEBUILDER_ASSETS is set
	@go run ./cmd/sandbox controlplane

.PHONY: test
test: controlplane ## Run the tests that need only Go
	go test ./...

.PHONY: conformance
conformance: ## Run every conformance story at every fault point
	HAWSER_CONFORMANCE=full go test -v -timeout 75m ./test/conformance/...

.PHONY: e2e
e2e: controlplane ## Run all the end-to-end tests; needs moto_server, helm and promtool on PATH
	go test -v -count=1 -timeout 45m -parallel 4 -tags e2e ./test/e2e/...

# With no coverage guidance, which would compile every dependency a second time.
.PHONY: fuzz
fuzz: ## Run each fuzz test on mutations of its seeds; FUZZTIME= sets how many
	@for dir in $$(grep -rl --include='*_test.go' '^func Fuzz' internal | xargs dirname | sort -u); do \
		go test -c -o bin/fuzz.test ./$$dir || exit; \
		for target in $$(bin/fuzz.test -test.list '^Fuzz'); do \
			echo "$$dir $$target"; \
			(cd $$dir && '$(CURDIR)/bin/fuzz.test' -test.run '^$$' -test.fuzz "^$$target$$" -test.fuzztime $(FUZZTIME) -test.fuzzcachedir '$(CURDIR)/bin/fuzz') || exit; \
		done; \
	done

.PHONY: bench
bench: controlplane ## Measure Hawser beside upstream; SIZE=full takes hours
	go run ./cmd/bench --size=$(SIZE)
	HAWSER_BENCH=$(SIZE) go test -v -count=1 -timeout 60m ./test/frugality

.PHONY: soak
soak: controlplane ## Churn a cluster for ten minutes, under faults
	go run ./cmd/bench --soak=10m

.PHONY: e2e-openstack
e2e-openstack: controlplane ## Run hawser against real OpenStack services; needs Debian 12, and root to install them
	test/openstack/lab.sh run go test -v -count=1 -timeout 30m -parallel 4 -tags e2e ./test/openstack

.PHONY: lint
lint: ## Run golangci-lint, which must be on PATH
	golangci-lint run ./...

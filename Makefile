VERSION ?= v0.2.2
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
OLDER ?= v1.13.6 v1.12.0

# As in the image. With cgo, a dependency's import of package plugin keeps the linker from dropping unused code.
export CGO_ENABLED := 0

BIN := .tools/bin
CONTROLLER_GEN := $(BIN)/controller-gen-v0.23.0
GOLANGCI_LINT := $(BIN)/golangci-lint-v2.16.0
# These start a sandbox, so they run one at a time, and never from the test cache.
CLUSTER_TESTS := ./e2e ./e2e/upgrade ./e2e/chaos ./e2e/oracle
UNIT_TESTS = $(filter-out $(shell go list $(CLUSTER_TESTS) ./e2e/kubeadm),$(shell go list ./...))

.PHONY: help demo sandbox test test-unit test-long test-older test-kubeadm test-race fuzz bench scale chaos oracle lint generate verify image release $(BIN)/sandbox

help: ## List the targets
	@grep -hE '^[a-z-]+:.*##' Makefile | sed -E 's/:.*## /\t/' | expand -t 12

demo: $(BIN)/sandbox ## Scale a broken fleet down with and without the add-on
	$< demo

sandbox: $(BIN)/sandbox ## Run a cluster to try things on, until Ctrl-C
	$< up

test: test-unit ## Run all tests
	go test -p 1 -count 1 -timeout 40m $(CLUSTER_TESTS)
	go test -count 1 -run '^TestShort' ./e2e/kubeadm

test-unit: ## Run the tests that need no cluster
	@go test $(UNIT_TESTS)

test-long: ## Run the seeded end-to-end tests with ten times the rounds
	go test -count 1 -timeout 40m ./e2e -run 'Racing|AtOnce|PlanNames' -rounds 20

test-kubeadm: ## Run the real kubeadm control plane on real etcd members, with and without the add-on
	go test -count 1 -parallel 4 -timeout 30m -v ./e2e/kubeadm $(ARGS)

test-older: ## Run the end-to-end tests beside each of the older Cluster API releases in OLDER
	for release in $(OLDER); do SANDBOX_CLUSTER_API=$$release go test -count 1 -timeout 40m ./e2e $(ARGS) || exit; done

test-race: export CGO_ENABLED := 1
test-race: ## Run the unit tests, and the manager in the end-to-end tests, with the race detector
	@go test -race $(UNIT_TESTS)
	go test -count 1 -timeout 60m ./e2e -race-manager $(ARGS)

fuzz: ## Fuzz annotation values, policies and offline files
	go test ./machine/protect -run '^$$' -fuzz FuzzAnnotationValues -fuzztime 30s
	go test ./deletepolicy -run '^$$' -fuzz FuzzPolicy -fuzztime 30s
	go test ./cli -run '^$$' -fuzz FuzzPlanFile -fuzztime 30s -fuzzminimizetime 5x

bench: $(BIN)/sandbox ## Time planning, and scale-downs against stock Cluster API. ARGS=--help lists the options.
	go test ./deletepolicy/... -run '^$$' -bench .
	$< bench $(ARGS)

scale: $(BIN)/sandbox ## Measure the manager with 500 and 5,000 Machines
	$< scale $(ARGS)

chaos: $(BIN)/sandbox ## Run 1,000 scale-downs under faults, and check the history
	$< chaos $(ARGS)

oracle: $(BIN)/sandbox ## Check the fit simulation against kube-scheduler, on 600 fleets
	$< oracle $(ARGS)

lint: $(GOLANGCI_LINT) ## Run go vet and golangci-lint
	go vet ./...
	$< run

generate: $(CONTROLLER_GEN) ## Rewrite the generated files
	$< object crd rbac:roleName=manager paths='./api/...;./controllers/...;./webhooks/...' output:crd:dir=config/crd output:rbac:dir=config/rbac
	go run ./hack/dashboards config/grafana

verify: ## Fail if a generated file or go.mod is stale
	go mod tidy -diff
	go mod tidy -C e2e/stock -diff
	@sums() { find api config -type f | sort | xargs cksum; }; before=$$(sums); $(MAKE) generate && \
		{ [ "$$before" = "$$(sums)" ] || { echo "Generated files were stale. They are rewritten now; commit them."; false; }; }

image: ## Build IMAGE for amd64 and arm64, and push it
	docker buildx build --platform linux/amd64,linux/arm64 --build-arg VERSION=$(VERSION) --tag $(or $(IMAGE),$(error Set IMAGE)) --push .

release: ## Write the manifests and the chart for IMAGE, and the CLI archives to dist
	hack/release.sh '$(VERSION)' '$(IMAGE)' dist $(PLATFORMS)

$(BIN)/sandbox:
	@echo "Building the sandbox (minutes the first time, then seconds)"
	@go build -o $@ ./cmd/sandbox

$(CONTROLLER_GEN):
	GOBIN=$(abspath $(BIN)) go install sigs.k8s.io/controller-tools/cmd/controller-gen@$(subst $(BIN)/controller-gen-,,$@)
	mv $(BIN)/controller-gen $@

$(GOLANGCI_LINT):
	GOBIN=$(abspath $(BIN)) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(subst $(BIN)/golangci-lint-,,$@)
	mv $(BIN)/golangci-lint $@

SHELL := bash
ACTIVATE := . .venv/bin/activate &&
# A network of the tests' own where the system allows it, and else discovery on loopback only.
ISOLATED = $(shell scripts/isolated true 2>/dev/null && echo scripts/isolated \
	|| echo env ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_LOCALHOST_ONLY=1)

.PHONY: demo test test-core lint lock setup gpu
.NOTPARALLEL:

demo: .venv/.messages
	$(ACTIVATE) odonet demo --console

test: lint
	$(ACTIVATE) python -c 'from odonet_ros.network.artifacts import SAM_TINY; SAM_TINY.fetch_file()'
	$(ACTIVATE) $(ISOLATED) python -m pytest --numprocesses 2 --dist loadfile -m 'not realtime'
	$(ACTIVATE) $(ISOLATED) python -m pytest -m realtime test/console test/following test/ros

# The core without ROS and torch, on the oldest supported Python, which ROS 2 Humble uses.
CORE_PYTHON := 3.10
CORE_VENV := .tools/venv$(CORE_PYTHON)
CORE_TESTS := evaluation/test_metrics following/test_follower io/test_frames io/test_sources \
	tracking/test_state_machine tracking/test_tracker
# A sourced ROS or an active .venv is built for another Python version.
test-core: export PYTHONPATH :=
test-core: export LD_LIBRARY_PATH :=
test-core:
	python=$$(scripts/find-python $(CORE_PYTHON)) && scripts/uv venv --quiet --clear --python "$$python" $(CORE_VENV)
	scripts/uv pip install --quiet --python $(CORE_VENV) -c requirements/lock.txt -r requirements/test.txt --editable .
	$(CORE_VENV)/bin/python -m pytest $(CORE_TESTS:%=test/%.py)

# Updates the lock file to the latest release of each library, for every supported Python.
lock:
	scripts/uv pip compile --quiet --upgrade --universal --python-version $(CORE_PYTHON) --no-annotate \
		--custom-compile-command 'make lock' --output-file requirements/lock.txt \
		setup.py requirements/ros-jazzy.txt requirements/dev.txt

# Every GPU test and benchmark: make gpu SEQUENCES=directory [MODELS="odonet-s odonet-b224"]
gpu: setup
	$(ACTIVATE) python -c 'from odonet_ros.runtime.cuda import machine_has_cuda as f; assert f(), "no GPU"'
	$(ACTIVATE) python -m pytest test/runtime/test_tensorrt.py -k on_a_gpu
	$(ACTIVATE) $(ISOLATED) odonet bench $(SEQUENCES) $(addprefix --model ,$(MODELS))

lint: setup
	$(ACTIVATE) ruff check && ruff format --check && mypy && lint-imports

setup: .venv/.messages .venv/.dev

.venv/.library: .python-version scripts/make-venv pyproject.toml setup.py $(wildcard requirements/*)
	scripts/make-venv
	touch $@

.venv/.messages: .venv/.library CMakeLists.txt package.xml $(wildcard config/* launch/*.py msg/* scripts/* srv/*)
	$(ACTIVATE) scripts/build-messages
	touch $@

.venv/.dev: .venv/.library
	scripts/make-venv dev
	touch $@

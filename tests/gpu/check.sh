#!/usr/bin/env bash
# Every check that needs a real GPU, against the wheel installed outside the checkout.
#
#   tests/gpu/check.sh WHEEL RESULTS [PART...]
#
# The parts are tests, attach, soak, soak-live, soak-graphs, soak-attach, soak-detach, soak-replays,
# soak-kineto, soak-counters, overhead, lines, findings, benchmark, peers, kineto, timing, why, history,
# day, screens, kineto-screens, counter-screens, why-screens and walk; by default all, in about
# an hour.
# A part may also be a path under tests/gpu.
#
# Needs tmux, nvcc, gcc, leave to ptrace, and a python3 with PyTorch and JAX. On a machine with no
# network, set PIP_NO_INDEX=1 and PIP_FIND_LINKS to a folder of the dependencies' wheels.
# GPUTOP_TEST_GLIBC names a folder with another glibc's loader and libraries, and its libstdc++.
# The tests of graphics and MPS clients need libEGL and nvidia-cuda-mps-control, or skip.
# peers needs nvitop and gpustat on PATH; walk needs transformers, and goes through sshd if it can.
# findings needs transformers, torchvision, timm, peft, 16 cores, 140 GB on the GPU, root and cgroup v2.
# Whatever asks PyTorch for a trace needs its 2.14 or later, or skips.
set -uo pipefail
wheel=$(realpath "$1") results=$(realpath -m "$2")
shift 2
[ $# -gt 0 ] || set -- tests attach soak soak-live soak-graphs soak-attach soak-detach soak-replays \
    soak-kineto soak-counters overhead lines findings benchmark peers kineto timing why history day screens \
    kineto-screens counter-screens why-screens walk
cd "$(dirname "$0")/../.." || exit
mkdir -p "$results"

scratch=$(mktemp -d)
chmod 755 "$scratch" # some tests run gputop as another user
trap 'rm -rf "$scratch"' EXIT
python3 -m venv --without-pip "$scratch/venv" || exit
python3 -m pip --python "$scratch/venv/bin/python" install -q \
    "$wheel" pytest pytest-asyncio pytest-timeout hypothesis || exit
GPUTOP_JOB_PYTHON=$(command -v python3)
export GPUTOP_JOB_PYTHON GPUTOP_RUNTIME_DIR=$scratch/run GPUTOP_STATE_DIR=$scratch/state GPUTOP_TEST_CC=gcc
export PATH=$scratch/venv/bin:$PATH PYTHONUNBUFFERED=1

# One run a file, so that the log has the tracebacks so far if the script is stopped.
run_each() {
    local file failed=0
    for file; do
        python -m pytest -v -rA --tb=short "$file" || failed=1
    done
    return $failed
}

status=0
for part; do
    if [[ $part != tests/* && $part == *kineto* ]] &&
        ! python -c 'from tests.gpu import rig; exit(not rig.pytorch_traces_safely())'; then
        echo "Skipped $part: before PyTorch 2.14 it could crash its jobs." | tee "$results/$part.log"
        continue
    fi
    case $part in
        tests) run_each tests/gpu/test_*.py ;;
        # With the stand-in CUPTI, for this processor's vector registers.
        attach) python -m pytest -q --tb=short tests/integration/profiler/test_attach.py ;;
        tests/gpu/*) run_each "$part" ;;
        soak-counters) python -m tests.gpu.soak_counters ;;
        soak | soak-*) python -m tests.gpu.soak "$part" ;;
        overhead) python -m benchmarks.overhead ;;
        lines) python -m benchmarks.lines ;;
        findings)
            python -m benchmarks.findings record "$results/findings" &&
                python -m benchmarks.findings score "$results/findings" ;;
        benchmark) python -m benchmarks.capture ;;
        peers) python -m benchmarks.peers ;;
        kineto) python -m benchmarks.kineto ;;
        timing) python -m benchmarks.timing ;;
        history) python -m benchmarks.history cpu && python -m benchmarks.step_time ;;
        why) python -m benchmarks.why ranks loss ;;
        day) python -m benchmarks.day --live 8640 ;;
        screens | *-screens | walk) python -m screenshots.record "$results" "$part" ;;
        *) echo "There is no part called $part." && false ;;
    esac >"$results/${part##*/}.log" 2>&1 || status=1
    tail -n 30 "$results/${part##*/}.log"
done
exit $status

#!/bin/bash
# Records the traces beside this script, which the manual reads, into the current directory.
# Each recording gives other figures, so the manual's output must then be pasted again.
set -eu
scratch=$(mktemp -d)
SIDETRACE_DIR=$(mktemp -d)
export SIDETRACE_DIR OMP_NUM_THREADS=1 GLOO_SOCKET_IFNAME=lo
classifier=$(realpath "$(dirname "$0")/../classifier.py")
torchrun="torchrun --master-addr 127.0.0.1 --nproc-per-node"

wait_for_step() {
    until sidetrace ls --json 2>/dev/null | grep -Eq "\"step\": ?$1"; do
        kill -0 $!
        sleep 0.1
    done
}

start() {
    sidetrace run "$@" &
    wait_for_step '[0-9][0-9]'
}

stop() {
    kill "$@" $!
    wait $! || true
}

start -- python "$classifier" --log-scores
sidetrace capture --steps 3 -o slow.json.gz
stop

start -- python "$classifier"
sidetrace capture --steps 5 -o before.json.gz
sidetrace capture --steps 2 --shapes --stacks -o details.json.gz
stop

start -- python "$classifier" --larger
sidetrace capture --steps 5 -o after.json.gz
stop

start -- python "$classifier" --keep-predictions
sidetrace capture --steps 4 --memory -o leak.json.gz
stop

start -- $torchrun 4 "$classifier" --slow-rank 2
sidetrace capture --steps 8 -o ranks/t.json.gz
stop

# Snapshots are cut to their last steps, to keep them small.
start --flight-memory --flight-output "$scratch" -- python "$classifier" --keep-predictions
wait_for_step '[2-9][0-9][0-9]'
stop -KILL
until snapshot=$(compgen -G "$scratch/*.crash.*.gz"); do sleep 0.1; done
step=$(grep -oP '\.step\K[0-9]+' <<<"$snapshot")
sidetrace convert "$snapshot" --steps $((step - 3))-"$step" -o killed.json.gz

start --on-hang 30s --flight-activities user_annotation --flight-output "$scratch" \
    -- $torchrun 2 "$classifier" --barrier-at 12
for rank in 0 1; do
    until snapshot=$(compgen -G "$scratch/*.rank$rank.hang.*.gz"); do sleep 0.1; done
    sidetrace convert "$snapshot" --steps 9-12 -o hang/rank$rank.json.gz
done
stop

# sidetrace compresses for speed, and the repository wants them small.
for trace in *.json.gz */*.json.gz; do gunzip "$trace" && gzip -9n "${trace%.gz}"; done

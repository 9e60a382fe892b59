#!/usr/bin/env bash
# Two hosts under the real torchrun: a worker is killed, and the restarted run must end with the
# weights of an unbroken one. The hosts are network namespaces, so this needs root and iproute2.
set -euo pipefail
root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/..
# shellcheck source=cmake/environment.sh
source "$root/cmake/environment.sh"
TEMPER_CUDA=0 "$root/run" train-robust --version
ensure_environment "$root/bench/environment.yml" "$root/build/peers"

work=$(mktemp -d)
host=temper$$-
clean_up() {
  for i in 0 1; do
    ip netns pids "$host$i" | xargs -r kill -KILL
    ip netns delete "$host$i"
  done
  rm -r "$work"
}
trap clean_up EXIT
for i in 0 1; do ip netns add "$host$i"; done
ip -n "${host}0" link add wire type veth peer name wire netns "${host}1"
for i in 0 1; do
  ip -n "$host$i" address add "10.77.0.$((i + 1))/24" dev wire
  for link in lo wire; do ip -n "$host$i" link set "$link" up; done
done

export OMP_NUM_THREADS=1 MKL_NUM_THREADS=1
train=("$root/build/bin/train-robust" "$root/recipes/quickstart.toml" --resume --set device=cpu
  --set data.limit=1500 --set optimizer.epochs=4 --set evaluation.limit=100)
"${train[@]}" --nproc 2 --set "output=$work/unbroken"

agents=()
for i in 0 1; do
  ip netns exec "$host$i" timeout 600 "$root/build/peers/bin/torchrun" --nnodes 2 \
    --nproc-per-node 1 --max-restarts 3 --rdzv-backend c10d --rdzv-endpoint 10.77.0.1:29400 \
    --rdzv-conf "is_host=$((1 - i))" --local-addr "10.77.0.$((i + 1))" \
    --no-python "${train[@]}" --set "output=$work/broken" 2>&1 | tee -a "$work/log" &
  agents+=($!)
done
until [[ -s $work/broken/metrics.jsonl ]]; do
  kill -0 "${agents[@]}"
  sleep 0.1
done
for process in $(ip netns pids "${host}1"); do
  if [[ $(<"/proc/$process/comm") == train-robust ]]; then kill -KILL "$process"; fi
done
for agent in "${agents[@]}"; do wait "$agent"; done

grep -q 'resuming after' "$work/log"
cmp "$work/unbroken/last.safetensors" "$work/broken/last.safetensors"
echo "The run survived a killed worker, and its weights are those of the unbroken run."

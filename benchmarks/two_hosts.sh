#!/usr/bin/env bash
# One run across two network namespaces joined by a virtual cable, beside the same run in one
# process. Needs root, iproute2 and MPICH.
set -euo pipefail
experiment=$(cd "$(dirname "$0")/.." && pwd)/experiments/diabetes.yaml
a=nnframe-a-$$ b=nnframe-b-$$ scratch=$(mktemp -d)
trap 'ip netns del $a; ip netns del $b; rm -rf "$scratch"' EXIT
cd "$scratch"

ip netns add $a
ip netns add $b
ip link add eth0 netns $a type veth peer name eth0 netns $b
number=0
for host in $a $b; do
    ip -n "$host" address add 10.77.0.$((++number))/24 dev eth0
    ip -n "$host" link set eth0 up
    ip -n "$host" link set lo up
done

run=(python -m nnframe.run "$experiment" backend.dtype=float64 layers.1.rate=0 epochs=20 --quiet)
"${run[@]}" --out one > /dev/null
# Ranks on one kernel would otherwise talk through shared memory.
MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self UCX_NET_DEVICES=eth0 FI_PROVIDER=tcp FI_TCP_IFACE=eth0 \
    timeout 120 mpiexec -n 1 ip netns exec $a "${run[@]}" --out two : \
                        -n 1 ip netns exec $b "${run[@]}" --out two > /dev/null

echo "Bytes sent over the cable: $(ip netns exec $b cat /sys/class/net/eth0/statistics/tx_bytes)"
python - <<'PYTHON'
from safetensors.numpy import load_file

one, two = (load_file(f"{run}/model.safetensors") for run in ("one", "two"))
print(f"Largest difference in a weight: {max(abs(one[k] - two[k]).max() for k in one):.1e}")
PYTHON

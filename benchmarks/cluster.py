"""`augment` on two single-core Dask workers against two local threads, taking turns."""

import tempfile
from pathlib import Path

from common import FILES, measure, parser, prepare
from distributed import LocalCluster

from demograft.base.hashing import hash_path

if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--turns", type=int, default=1)
    arguments = options.parse_args()
    loopback = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
    with (
        tempfile.TemporaryDirectory() as scratch,
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **loopback) as cluster,
    ):
        command = prepare([arguments.data / FILES["Swimmer"]], "Swimmer-v5", Path(scratch))
        places = {"local": ["--workers", 2], "Dask": ["--scheduler", cluster.scheduler_address]}
        seconds, hashes = dict.fromkeys(places, 0.0), set()
        for _ in range(arguments.turns):
            for name, flags in places.items():
                seconds[name] += measure(*command, *flags).seconds / arguments.turns
                hashes.add(hash_path(Path(scratch, "rollouts")))
        print(f"local {seconds['local']:.1f} s, Dask {seconds['Dask']:.1f} s")
        print(f"rate: {seconds['local'] / seconds['Dask']:.2f}; same bytes: {len(hashes) == 1}")

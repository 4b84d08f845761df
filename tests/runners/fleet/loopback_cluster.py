"""Runs a Ray cluster of two nodes on loopback, until its standard input closes.

    python loopback_cluster.py FOLDER

It prints the address once both are up. Nothing in it may reach beyond this machine, which Ray's
defaults would: see ENVIRONMENT, and the API server below.
"""

import os
import sys

ENVIRONMENT = {
    # Despite its name, this makes the node's address 127.0.0.1 on every system. Ray would
    # otherwise find it by opening a socket towards a public address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",  # The caller sets RAY_AUTH_TOKEN.
    "RAY_enable_metrics_collection": "0",
    "RAY_memory_monitor_refresh_ms": "0",
}


def main(folder):
    os.environ.update(ENVIRONMENT)
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    # Even with the dashboard and usage reporting off, this process asks three clouds' metadata
    # services which of them it runs on. Ray has no setting against that.
    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *_, **__: None

    def start(**settings):
        parameters = RayParams(
            node_ip_address="127.0.0.1",
            num_cpus=1,
            num_gpus=0,
            resources={"TPU": 0},  # Detecting these can ask a metadata service too.
            object_store_memory=80 * 2**20,
            temp_dir=folder,
            include_dashboard=False,
            include_log_monitor=False,
            no_monitor=True,
            min_worker_port=0,
            max_worker_port=0,
            dashboard_agent_listen_port=0,
            **settings,
        )
        return Node(parameters, head=not settings)

    head = start()
    other = start(gcs_address=head.gcs_address, node_manager_port=0)
    print(head.gcs_address, flush=True)
    sys.stdin.read()
    for node in (other, head):
        node.kill_all_processes(check_alive=False, allow_graceful=False, wait=True)


if __name__ == "__main__":
    main(sys.argv[1])

"""`allotd kubernetes`. What needs the extra `kubernetes` is imported only when it runs, so `--help` works without."""

import asyncio
import contextlib
import importlib.util
import resource
import signal
from typing import Any

import click

from allotd.cli.common.durations import Duration
from allotd.cli.common.files import CouldNotRun
from allotd.cli.common.options import EXISTING_FILE, connection_options, setting
from allotd.cli.common.pairs import as_pairs
from allotd.cli.serve.executor_options import OUTPUT_LIMIT, PORTS, run_executor
from allotd.connection import Connection


@click.command("kubernetes")
@connection_options(for_tenants=False)
@setting(
    "--kubeconfig", type=EXISTING_FILE, help="By default $KUBECONFIG, ~/.kube/config, or the pod's service account."
)
@setting("--context", metavar="NAME", help="The kubeconfig's context, if not its current one.")
@setting("--namespace", metavar="NAME", help="For pods, and NAME-tenant-ID for tenants'. By default the context's.")
@setting("--selector", default="", metavar="LABELS", help="Offer only these nodes, as in `kubectl get nodes -l`.")
@setting("--cluster", metavar="NAME", help="Call the hosts NAME/NODE, for a pool that has several clusters.")
@setting("--pod-template", type=EXISTING_FILE, help="A Pod in YAML, with the volumes and the like that all tasks get.")
@click.option(
    "--uid",
    "accounts",
    multiple=True,
    envvar="ALLOTD_UIDS",
    show_envvar=True,
    metavar="USER=UID[:GID]",
    callback=as_pairs,
    help="Who a tenant's `user` is in its pods, if not nobody. May be repeated.",
)
@PORTS
@setting("--host-ports/--no-host-ports", default=False, help="Open a task's ports on its node, too.")
@OUTPUT_LIMIT
@setting(
    "--start-timeout",
    type=Duration(least_seconds=1),
    default="15m",
    show_default=True,
    help="A task whose pod has not started by then goes elsewhere.",
)
@setting(
    "--lease",
    type=Duration(least_seconds=1),
    default="2m",
    show_default=True,
    help="Silence of all copies after which the tasks go elsewhere.",
)
@setting(
    "--takeover",
    type=Duration(least_seconds=2),
    default="10s",
    show_default=True,
    help="How long the leading copy may be silent before another takes its place.",
)
def command(connection: Connection, **options: Any) -> None:
    """Offer a cluster's nodes as hosts, and run their tasks as pods.

    Only tasks with an image and whole GPUs come here. Pods outlive this process, and the next goes on with them.
    Several copies may run: one leads, and the others stand by.
    """
    if importlib.util.find_spec("lightkube") is None:
        raise CouldNotRun("this needs allotd's extra `kubernetes`: in a clone, run `pip install '.[kubernetes]'`")
    _make_room_for_many_pods()
    run_executor(_serve(connection, options))


async def _serve(connection: Connection, options: dict[str, Any]) -> None:
    from allotd.kubernetes.login import Login
    from allotd.kubernetes.serving import serve
    from allotd.kubernetes.settings import Settings, checked_accounts
    from allotd.kubernetes.template import Template, read_template

    template = read_template(options["pod_template"]) if options["pod_template"] else Template()
    login = Login(options["kubeconfig"], options["context"])
    settings = Settings(
        pool=connection.pool,
        namespace=login.namespace if options["namespace"] is None else options["namespace"],
        cluster=options["cluster"],
        selector=options["selector"],
        template=template,
        accounts=checked_accounts(options["accounts"]),
        ports=tuple(options["ports"]),
        publishes_ports=options["host_ports"],
        output_bytes=options["output_limit"],
        lease_seconds=options["lease"],
        takeover_seconds=options["takeover"],
        start_seconds=options["start_timeout"],
    )
    told_to_stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, told_to_stop.set)
    await serve(connection, login, settings, told_to_stop)


def _make_room_for_many_pods() -> None:
    # Each pod that prints has a file open, and perhaps a connection.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

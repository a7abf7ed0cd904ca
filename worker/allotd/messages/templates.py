"""Messages about templates and the hosts that are rented from them, checked and turned into commands."""

from allotd.messages import checks, commands, hosts, limits, wire


def set_template(message: wire.TemplateSet) -> commands.SetTemplate:
    id = _template_id(message.id)
    most = checks.whole("max", message.max, 0, limits.HOSTS)
    fewest = checks.whole("min", message.min or 0, 0, limits.HOSTS)
    if fewest > most:
        raise checks.invalid("min", fewest, f"it must not be above max, which is {most:,}")
    template = commands.Template(
        id,
        hosts.machine_of(message),
        checks.names("taints", message.taints or [], limits.TAINTS),
        checks.group("reserved_for", message.reserved_for) if message.reserved_for else "",
        most,
        fewest,
        checks.seconds("idle", message.idle),
        checks.seconds("boot_timeout", message.boot_timeout, zero=False) or commands.DEFAULT_BOOT_TIMEOUT_SECONDS,
        checks.opaque("meta", message.meta, limits.META_BYTES),
    )
    return commands.SetTemplate(template)


def delete_template(message: wire.TemplateDelete) -> commands.DeleteTemplate:
    return commands.DeleteTemplate(_template_id(message.id))


def host_unavailable(message: wire.HostUnavailable) -> commands.HostUnavailable:
    return commands.HostUnavailable(checks.name("id", message.id, limits.ID_BYTES))


def host_stopped(message: wire.HostStopped) -> commands.HostStopped:
    id = checks.name("id", message.id, limits.ID_BYTES)
    return commands.HostStopped(id, checks.seconds("unwanted_at", message.unwanted_at))


def _template_id(id: str) -> str:
    return checks.name("id", id, limits.TEMPLATE_ID_BYTES)

"""Why an attempt is not started."""


class CannotLaunchError(Exception):
    """The task asks for what cannot be run here. It fails that attempt."""


class NotOnThisHostError(CannotLaunchError):
    """This host lacks something that the task needs, such as its directory. The pool tries the others."""


class HostFaultError(Exception):
    """The machine is to blame. The attempt is handed back, and does not count."""

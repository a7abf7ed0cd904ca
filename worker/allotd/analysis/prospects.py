"""Says that a host is on its way for some waiting work, or why none is."""

from allotd.answers.rentals import Prospect, WhyNoHost
from allotd.engine.fit.finder import Finder
from allotd.engine.rent.market import Market
from allotd.engine.rent.why import could_be_rented_for, why_no_host
from allotd.messages.words import count, some
from allotd.state.work import Task, Work, one_of_each

_MOST_LISTED = 100
_MOST_IN_WORDS = 3
_IN_WORDS: dict[WhyNoHost, str] = {
    "NO_MATCHING_TEMPLATE": "no template passes on labels, taints and reservation",
    "NO_TEMPLATE_LARGE_ENOUGH": "no matching template is large enough",
    "QUOTA": "a quota, a guarantee or a hold would keep it from starting on a new host",
    "SET_BACK": "it could not start on the hosts that came for it, so the pool pauses before it rents more",
    "TEMPLATES_PAUSED": "the templates that could run it ({}) have failed to give hosts, or are at their max",
    "AT_MAX": "the max of the templates that could run it ({}) leaves too few hosts",
    "NO_PLAN": "none has been planned yet; if that lasts, its rules or a ceiling on a label rule out new hosts of {}",
}


def prospect(finder: Finder, work: Work) -> Prospect | None:
    """For work that waits in the queue. None if the pool has no templates."""
    rentals = finder.pool.rentals
    booked = rentals.hosts_booked_for(finder.pool.tasks_of(work))
    if booked:
        booting = [id for id in booked if id in rentals.booting]
        if len(booting) > 1:
            message = f"{count(len(booting), 'host')} are on their way for it: {some(booting, _MOST_IN_WORDS)}"
        elif booting:
            message = f"a host is on its way for it: {booting[0]}"
        else:
            message = f"it is about to be placed on {some(booked, _MOST_IN_WORDS)}"
        return Prospect("ON_ITS_WAY", message, booting[:_MOST_LISTED])
    if not rentals.supplies:
        return None
    cause, templates, until = why_no_host(finder, Market(finder.pool, finder.plugins), work)
    message = "no host is on its way for it: " + _IN_WORDS[cause].format(some(templates, _MOST_IN_WORDS))
    if cause == "NO_TEMPLATE_LARGE_ENOUGH":
        message += what_templates_lack(finder, finder.pool.tasks_of(work))
    return Prospect(cause, message, templates=list(templates[:_MOST_LISTED]), until=until)


def renting_could_help(finder: Finder, work: Work) -> bool:
    """Whether hosts that the pool lacks now may come by themselves."""
    rentals = finder.pool.rentals
    if rentals.hosts_booked_for(finder.pool.tasks_of(work)):
        return True
    return bool(rentals.supplies) and could_be_rented_for(Market(finder.pool, finder.plugins), work)


def what_templates_lack(finder: Finder, tasks: list[Task]) -> str:
    """A clause to end a sentence with. It is empty if they lack no one thing."""
    catalog = Market(finder.pool, finder.plugins).catalog
    names = dict.fromkeys(name for task in one_of_each(tasks) for name in catalog.lacking(task))
    return f", since none has enough {' or '.join(names)}" if names else ""

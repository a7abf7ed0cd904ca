"""What has changed since waiting work was last looked at."""

from allotd.state.groups import Group


class News:
    def __init__(self) -> None:
        self.changed = 1  # a clock that ticks at every change
        self.loosened = 1  # when something last changed that could let more be placed
        self.seen = 0  # when the backlog last took all this in
        self.opened: set[int] = set()  # slots that gained room
        self.redescribed: set[int] = set()  # slots that changed in more than load
        self.charged: set[Group] = set()  # groups whose use changed
        self.requoted: set[str] = set()  # paths whose quota changed; "*" stands for all

    def loosen(self) -> None:
        self.loosened = self.changed = self.changed + 1

    def open(self, slot: int) -> None:
        self.opened.add(slot)
        self.loosen()

    def free(self, slot: int, group: Group) -> None:
        self.charged.add(group)
        self.opened.add(slot)
        self.loosened = self.changed = self.changed + 1

    def redescribe(self, slot: int) -> None:
        self.redescribed.add(slot)
        self.open(slot)

    def requote(self, path: str) -> None:
        self.requoted.add(path)
        self.loosen()

    def take(self) -> None:
        self.seen = self.changed
        self.opened, self.redescribed, self.charged, self.requoted = set(), set(), set(), set()

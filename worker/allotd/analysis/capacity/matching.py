"""Whether groups of like tasks can share out the room of some domains, each under its own cap: a maximum flow."""

from collections.abc import Sequence


def can_share(wants: Sequence[int], caps: list[list[int]], room: list[int]) -> bool:
    """`caps[group][domain]` is how many more the group may put there. Uses up `caps` and `room`."""
    placed = [[0] * len(room) for _ in wants]

    def place(group: int, visited: set[int]) -> bool:
        """One task, if need be in the stead of another group's, which then moves on."""
        domains = [domain for domain, cap in enumerate(caps[group]) if cap > 0 and domain not in visited]
        visited.update(domains)
        for domain in sorted(domains, key=lambda domain: -room[domain]):
            if room[domain] > 0:
                room[domain] -= 1
            else:
                movers = (other for other in range(len(wants)) if placed[other][domain] and place(other, visited))
                mover = next(movers, None)
                if mover is None:
                    continue
                placed[mover][domain] -= 1
                caps[mover][domain] += 1
            placed[group][domain] += 1
            caps[group][domain] -= 1
            return True
        return False

    return all(place(group, set()) for group, count in enumerate(wants) for _ in range(count))

from allotd.messages import limits
from allotd.state.usage import UsageHistory


def test_a_team_with_very_many_subgroups_folds_only_its_own(monkeypatch):
    monkeypatch.setattr(limits, "USAGE_GROUPS", 10)
    history = UsageHistory()
    for path in ("lab/bio", "lab/bio/small/deep", *(f"lab/flood/n{n}" for n in range(50))):
        history.add(path, {"tasks": 9.0 if "flood" in path else 1.0})
    history.close(0)
    day = history.on(0)
    assert len(day) == 10 and day["lab/bio"] == day["lab/bio/small/deep"] == {"tasks": 1.0}
    assert sum(seconds["tasks"] for path, seconds in day.items() if "flood" in path) == 450

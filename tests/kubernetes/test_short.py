"""What CI runs."""

from tests.kubernetes import scenarios
from tests.kubernetes.cluster import IMAGE


def test_submit_gives_a_commands_exact_output_and_status(site):
    site.start_executor()
    script = r'printf "%s|%s|%s\n\377\000" "$1" "$GREETING" "$TASK_HOST"; exit 7'
    flags = ["--image", IMAGE, "--cpu", "0.1", "--env", "GREETING=$(TASK_ID) $$", "--wait"]
    done = site.allotd("submit", *flags, "--", "sh", "-c", script, "sh", "$(TASK_ID) $$")
    assert (done.stdout, done.returncode) == (b"$(TASK_ID) $$|$(TASK_ID) $$|node\n\xff\0", 7), done.stderr


def test_all_kinds_of_work_survive_kills_of_the_executor(site):
    first = site.start_executor()
    under_way = scenarios.begin(site, scenarios.SCENARIOS)
    first.kill()
    site.release()  # so that tasks end, fail and save their state while nobody watches
    second = site.start_executor()
    second.kill()  # in the midst of reporting and removing them
    site.start_executor()
    scenarios.check(under_way)

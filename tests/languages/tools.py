import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, status=0, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout

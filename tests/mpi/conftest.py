import subprocess

import pytest
from job import Job


@pytest.fixture
def start_job():
    started = []

    def start(*groups, **options):
        started.append(Job(*groups, **options))
        return started[-1]

    yield start
    for job in started:
        job.close()


@pytest.fixture
def three(start_job):
    return start_job(3)


@pytest.fixture(params=["file", "none"])
def store(request):
    return request.param


@pytest.fixture
def h5stream():
    def run(*words):
        return subprocess.run(["h5stream", *words], capture_output=True, text=True, check=False)

    return run

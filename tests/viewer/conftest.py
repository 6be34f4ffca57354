"""A viewer to ask, and a browser to look with. The benchmark has both."""

import pytest
from browser import chromium
from view_client import ViewClient


@pytest.fixture
def view(spawn):
    def start(path="run.h5", *options):
        process = spawn(["h5stream", "view", "--no-browser", path, *options])
        client = ViewClient(process.stdout.readline().strip())
        client.process = process
        return client

    return start


@pytest.fixture
def writer(python):
    """A writer of run.h5 in a process of its own. Call the result with code, which runs as one step."""

    def start(**settings):
        code = f"""
            import sys, numpy as np, volstream
            with volstream.create("run.h5", **{settings!r}) as out:
                print()
                for line in sys.stdin:
                    with out.step():
                        exec(line)
                    print()
        """
        process = python(code)
        process.stdout.readline()

        def step(line):
            print(line, file=process.stdin)
            assert process.stdout.readline()

        def close():
            process.stdin.close()
            assert process.wait() == 0

        step.kill, step.close = process.kill, close
        return step

    return start


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """It fails the test if a script throws, or anything is asked of another site."""
    tab = browser.new_page(viewport={"width": 1000, "height": 600})
    errors, addresses = [], []
    tab.on("pageerror", lambda error: errors.append(error.message))
    tab.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
    tab.on("request", lambda request: addresses.append(request.url))
    yield tab
    site = tab.url.partition("#")[0]
    tab.close()
    assert errors == []
    assert [address for address in addresses if not address.startswith((site, "data:", "blob:"))] == []

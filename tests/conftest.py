import pytest

from fixtures import boards
from fixtures.cache import Missing
from fixtures.loader_boards import LoaderBoard

pytest.register_assert_rewrite("tests.support")


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="only GPU tests may skip")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.excinfo and call.excinfo.errisinstance(Missing):
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], str(call.excinfo.value))
    if (
        report.skipped
        and item.config.getoption("--no-skips")
        and not item.get_closest_marker("gpu")
    ):
        report.outcome = "failed"
        report.longrepr = f"may not be skipped: {report.longrepr[2]}"
    return report


@pytest.fixture(autouse=True)
def _work_in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _build_as_if_there_were_no_gpu(request, monkeypatch):
    if not request.node.get_closest_marker("gpu"):
        monkeypatch.setenv("TVM_COMPILE_FORCE_FALLBACK", "1")


def _board(name):
    @pytest.fixture(scope="session")
    def fixture(tmp_path_factory):
        with boards.BOARDS[name](tmp_path_factory.mktemp(name)) as board:
            yield board

    return fixture


x86, a53, a76_bare = _board("x86"), _board("a53"), _board("a76-bare")


@pytest.fixture
def board(request):
    """The board that the test's parameter names."""
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session")
def loader_board(tmp_path_factory):
    started = {}

    def get(host, cpu=None):
        if (host, cpu) not in started:
            started[host, cpu] = LoaderBoard(tmp_path_factory.mktemp(host), host, cpu)
        return started[host, cpu]

    return get

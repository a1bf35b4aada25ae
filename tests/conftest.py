from pathlib import Path

import pytest

SLOW = [
    Path(__file__).parent / name
    for name in (
        "test_tutorials.py",
        "page",
        "deploy",
        "service/test_demo.py",
        "service/test_faults.py",
        "sketching/test_targets.py",
    )
]


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="Fail any test that would be skipped.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark the slow tests, and start them first so that no worker is left alone with one."""
    slow = {item for item in items if any(map(item.path.is_relative_to, SLOW))}
    for item in slow:
        item.add_marker("slow")
    items.sort(key=lambda item: item not in slow)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _strict((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _strict((yield), collector.config)


def _strict(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome, report.longrepr = "failed", f"Not allowed to skip: {report.longrepr}"
    return report

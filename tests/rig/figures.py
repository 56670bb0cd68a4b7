"""A pytest plugin: prints what tests measured, after their results."""

LINES = []


def note(line):
    LINES.append(line)


def pytest_terminal_summary(terminalreporter):
    if LINES:
        terminalreporter.section("measured")
        for line in LINES:
            terminalreporter.line(line)
